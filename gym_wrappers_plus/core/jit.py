"""The one way in which the package compiles a kernel."""

import contextlib
import functools
import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numba

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


def kernel(function: FunctionT) -> FunctionT:
    """Compile `function` with Numba at its first call, and cache it on disk wherever that is possible."""
    return _compile(function)


def lean_kernel(function: FunctionT) -> FunctionT:
    """A `kernel` that allocates nothing, so it need not count references to the rows that it passes around."""
    return _compile(function, _nrt=False)


def _compile(function: FunctionT, **options: bool) -> FunctionT:
    # Numba notices a change only in the kernel's own file. Its cache is filed by name, so a fingerprint in
    # the name keeps an upgrade from running stale copies of the kernels that this one calls.
    function.__qualname__ += f"_{_fingerprint(function.__module__)}"
    compiled = numba.njit(function, error_model="numpy", **options)
    with contextlib.suppress(RuntimeError):  # no writable directory: compile in each process
        compiled.enable_caching()
    return cast(FunctionT, compiled)


@functools.cache
def _fingerprint(module_name: str) -> str:
    """Hash a module together with the modules of the package whose kernels it imports."""
    module = sys.modules[module_name]
    imported = {
        value.__name__ if isinstance(value, ModuleType) else value.__module__
        for value in vars(module).values()
        if isinstance(value, ModuleType) or numba.extending.is_jitted(value)
    }
    ours = sorted(name for name in imported - {module_name} if name.startswith("gym_wrappers_plus."))
    source = Path(str(module.__file__)).read_bytes()
    return hashlib.blake2b(source + "".join(map(_fingerprint, ours)).encode(), digest_size=4).hexdigest()
