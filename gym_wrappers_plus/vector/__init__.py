"""The batched forms of the wrappers, under the names of their single forms, and the multi-core vector env."""

import importlib
from typing import Any

import gym_wrappers_plus


def __getattr__(name: str) -> Any:
    if name in ("ProcessVectorEnv", "WorkerDiedError"):
        return getattr(
            importlib.import_module(f"{__name__}.{'process' if 'Env' in name else 'worker'}"), name
        )
    if name.startswith("_") or name not in gym_wrappers_plus.__all__:
        raise AttributeError(name)
    module = importlib.import_module(getattr(gym_wrappers_plus, name).__module__)
    return getattr(module, f"Vector{name}")
