"""Correct, seeded and fast wrappers for Gymnasium. Importing the package registers its IDs."""

import lazy_loader

from gym_wrappers_plus.registry import register_envs

# The public names stand in __init__.pyi and load on first use, which keeps Numba, OpenCV and ALE out of the import.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

register_envs()
