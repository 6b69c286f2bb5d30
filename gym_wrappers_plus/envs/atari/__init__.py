"""Atari on ale-py: the emulator, and each stage of `wrap_deepmind` as a wrapper."""

import lazy_loader

# The registry imports this package, so the names in __init__.pyi load on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
