"""Environments, and the recipes that stack wrappers on them."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["atari", "connect4"])
