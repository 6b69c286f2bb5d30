"""A vector env that spreads its envs over the cores, several to a process."""

import contextlib
import copy
import functools
import itertools
import multiprocessing
import os
import pickle
import time
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import (
    batch_space,
    concatenate,
    create_shared_memory,
    iterate,
    read_from_shared_memory,
)

from gym_wrappers_plus.core.actions import check_actions
from gym_wrappers_plus.core.autoreset import Infos, parse_mode, reset_mask
from gym_wrappers_plus.core.checks import check_int
from gym_wrappers_plus.core.streams import env_seeds
from gym_wrappers_plus.core.vector_layer import VectorSeed, VectorStep
from gym_wrappers_plus.vector.share import EnvFn, Share
from gym_wrappers_plus.vector.worker import Worker, dumps

_NAME = "ProcessVectorEnv"


class ProcessVectorEnv(gym.vector.VectorEnv[Any, Any, Any]):
    """Step envs in `n_workers` processes, with the results of `SyncVectorEnv`.

    The calling process is one of the workers, so `n_workers=1` starts no other. The default is a worker for each
    core. `context` is the start method of `multiprocessing`. A dead worker, Ctrl-C, or an exception in an env's
    `step` or `reset` closes the vector env and is raised.

    >>> envs = ProcessVectorEnv([lambda: gym.make("CartPole-v1")] * 4, n_workers=2)
    >>> envs.reset(seed=0)[0].shape
    (4, 4)
    >>> envs.close()
    """

    def __init__(
        self,
        env_fns: Sequence[EnvFn],
        *,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        n_workers: int | None = None,
        context: str | None = None,
    ) -> None:
        self.num_envs = check_int(_NAME, "the number of envs", len(env_fns), 1)
        self.autoreset_mode = parse_mode(_NAME, autoreset_mode)
        wanted = _usable_cores() if n_workers is None else check_int(_NAME, "n_workers", n_workers, 1)
        self.n_workers = min(wanted, self.num_envs)
        self.context = context
        processes: Any = multiprocessing.get_context(context)

        first = env_fns[0]()
        self.metadata = first.metadata | {"autoreset_mode": self.autoreset_mode}
        self.render_mode = first.render_mode
        self.single_observation_space = space = first.observation_space
        self.single_action_space = first.action_space
        self.observation_space = batch_space(space, self.num_envs)
        self.action_space = batch_space(first.action_space, self.num_envs)
        self._ended = [False] * self.num_envs
        self._never_reset = [True] * self.num_envs

        # Rounding down gives this process, which also gathers the results, no more envs than any other.
        edges = [i * self.num_envs // self.n_workers for i in range(self.n_workers + 1)]
        self._slices = list(itertools.starmap(slice, itertools.pairwise(edges)))
        memory = create_shared_memory(space, self.num_envs, processes)
        self._observations: Any = read_from_shared_memory(space, memory, self.num_envs)
        self._own = Share(space, memory, self.num_envs, 0)
        self._owner_pid = os.getpid()
        self._workers: list[Worker] = []
        with self._closing_on_failure():
            for start, stop in itertools.pairwise(edges[1:]):
                name = f"The worker for envs {start} to {stop - 1}"
                self._workers.append(Worker(processes, name, space, memory, self.num_envs, start))
            self._ask("build", [lambda: first, *env_fns[1:]], self.single_action_space)

    def reset(self, *, seed: VectorSeed = None, options: dict[str, Any] | None = None) -> tuple[Any, Infos]:
        started = reset_mask(options, self.num_envs)
        orders = list(zip(started.tolist(), env_seeds(seed, self.num_envs), strict=True))
        if options is not None:
            options = {name: value for name, value in options.items() if name != "reset_mask"}
        with self._closing_on_failure():
            infos = self._ask("reset", orders, options)
        self._ended = (self._ended & ~started).tolist()
        self._never_reset = (self._never_reset & ~started).tolist()
        return copy.deepcopy(self._observations), self._batch(infos)

    def step(self, actions: Any) -> VectorStep:
        orders = list(zip(self._ended, self._split(actions), strict=True))
        if any(self._never_reset) or (self.autoreset_mode is AutoresetMode.DISABLED and any(self._ended)):
            waiting = np.logical_or(self._never_reset, self._ended).nonzero()[0].tolist()
            raise gym.error.ResetNeeded(f"{_NAME} needs a reset of the envs {waiting} before it can step")
        same_step = self.autoreset_mode is AutoresetMode.SAME_STEP
        with self._closing_on_failure():
            rewards, terminations, truncations, infos = zip(
                *self._ask("step", orders, same_step), strict=True
            )
        terminated, truncated = np.array(terminations, np.bool_), np.array(truncations, np.bool_)
        if not same_step:
            self._ended = (terminated | truncated).tolist()
        return copy.deepcopy(self._observations), np.array(rewards), terminated, truncated, self._batch(infos)

    def render(self) -> tuple[Any, ...]:
        return self.call("render")

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Call a method of each env, or read an attribute."""
        if name in ("reset", "step", "close"):
            raise ValueError(f"{_NAME} cannot `call` {name!r}: use its own {name}()")
        return tuple(self._ask("call", [name] * self.num_envs, args, kwargs))

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """Read an attribute of each env."""
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Set an attribute of each env to one value, or to its entry in a list."""
        if not isinstance(values, list | tuple):
            values = [values] * self.num_envs
        if len(values) != self.num_envs:
            raise ValueError(f"set_attr needs one value or a list of {self.num_envs}, got {len(values)}")
        self._ask("set_attr", values, name)

    def close_extras(self, timeout: float = 30.0) -> None:
        """Close every env. A worker that has not ended after `timeout` seconds is killed."""
        self.closed = True
        deadline = time.monotonic() + timeout
        for worker in self._workers:
            worker.dismiss()
        try:
            self._own.close()
        finally:
            for worker in self._workers:
                worker.join(deadline)
            del self._workers, self._own, self._observations  # frees the shared memory

    def __del__(self) -> None:
        if hasattr(self, "_workers") and self._owner_pid == os.getpid():  # a forked copy owns no worker
            self.close()

    def __getstate__(self) -> tuple[list[bytes], Any, dict[str, Any]]:
        envs = self._ask("dump", [None] * self.num_envs)
        live = ("_workers", "_own", "_observations", "_owner_pid")
        return (
            envs,
            self._observations,
            {name: value for name, value in vars(self).items() if name not in live},
        )

    def __setstate__(self, state: tuple[list[bytes], Any, dict[str, Any]]) -> None:
        envs, observations, attributes = state
        env_fns = [functools.partial(pickle.loads, env) for env in envs]
        ProcessVectorEnv.__init__(
            self, env_fns, n_workers=attributes["n_workers"], context=attributes["context"]
        )
        vars(self).update(attributes)
        concatenate(
            self.single_observation_space,
            list(iterate(self.observation_space, observations)),
            self._observations,
        )

    def _ask(self, method: str, items: Sequence[Any], *common: Any) -> list[Any]:
        """Run a method of every share on its items. If an env raises, the others still finish."""
        if self.closed:
            raise gym.error.ClosedEnvironmentError(f"{_NAME} is closed")
        requests = [dumps((method, (items[part], *common))) for part in self._slices[1:]]
        with self._closing_on_failure():  # a reply left unread would be taken for the next one
            for worker, request in zip(self._workers, requests, strict=True):
                worker.send(request)
            try:
                replies = [getattr(self._own, method)(items[self._slices[0]], *common)]
            except Exception as error:
                replies = [error]
            replies += [worker.receive() for worker in self._workers]
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        return list(itertools.chain.from_iterable(replies))

    @contextlib.contextmanager
    def _closing_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close(timeout=1.0)
            raise

    def _split(self, actions: Any) -> list[Any]:
        """Give each env its action. A bad batch is refused before any env has moved."""
        space = self.single_action_space
        if isinstance(space, gym.spaces.Discrete) and space.start == 0:
            return list(check_actions(_NAME, actions, int(space.n), self.num_envs).tolist())
        each = list(iterate(self.action_space, actions))
        if len(each) != self.num_envs:
            raise ValueError(f"{_NAME} needs {self.num_envs} actions, got {len(each)}")
        return each

    def _batch(self, infos: Sequence[Infos]) -> Infos:
        """Batch the infos as Gymnasium does, a column at a time where every env has a plain number."""
        batched: Infos = {}
        everyone = np.ones(self.num_envs, np.bool_)
        for key in dict.fromkeys(itertools.chain.from_iterable(infos)):
            column = [info.get(key) for info in infos]
            if key != "final_obs" and set(map(type, column)) in ({int}, {float}, {bool}):
                batched[key], batched[f"_{key}"] = np.array(column), everyone.copy()
                continue
            for i, info in enumerate(infos):
                if key in info:
                    self._add_info(batched, {key: info[key]}, i)
        return batched


def _usable_cores() -> int:
    if multiprocessing.current_process().daemon:  # it may not have children
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
