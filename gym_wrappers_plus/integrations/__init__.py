"""Bridges to other libraries. Each needs its extra."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["minari", "sb3"])
