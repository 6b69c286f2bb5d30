"""Episodes to and from Minari datasets, losslessly. Needs the `minari` extra."""

import contextlib
import dataclasses
import itertools
import shutil
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from numpy.typing import NDArray

from gym_wrappers_plus.core.extras import import_extra
from gym_wrappers_plus.experience import Episode, Recording
from gym_wrappers_plus.experience.blocks import Structure, check_shape, check_structure
from gym_wrappers_plus.experience.sequence import LazyEpisodes
from gym_wrappers_plus.experience.spaces import space_tree
from gym_wrappers_plus.experience.trees import flatten, label

import_extra("minari", "minari")

import minari  # noqa: E402
from minari.data_collector import EpisodeBuffer  # noqa: E402
from minari.dataset.minari_dataset import parse_dataset_id  # noqa: E402
from minari.storage.datasets_root_dir import get_dataset_path  # noqa: E402

__all__ = ["export", "load"]

AnyEnv: TypeAlias = gym.Env[Any, Any] | gym.vector.VectorEnv[Any, Any, Any] | str
_Spaces: TypeAlias = tuple[gym.Space[Any], gym.Space[Any]]


def export(episodes: Iterable[Episode], dataset_id: str, env: AnyEnv | None = None, **metadata: Any) -> Any:
    """Write episodes as a new local Minari dataset, and return it. Nothing is left behind if that fails.

    `env`, an env or an ID, gives the dataset its spaces and its spec. Without it the spaces are those of a recording,
    or else Boxes that hold any value of each column. Extras become infos, with a mask `_name` beside one that some
    rows lack. `metadata`, such as `author=`, goes to `minari.create_dataset_from_buffers`.
    """
    parse_dataset_id(dataset_id)
    if (folder := get_dataset_path(dataset_id)).exists():
        raise ValueError(f"the Minari dataset {dataset_id} exists already: choose another name or version")
    remaining = iter([episodes] if isinstance(episodes, Episode) else episodes)
    first = next(remaining, None)
    if not isinstance(first, Episode):
        raise ValueError(f"export needs at least one Episode, got {first!r:.80}")
    described: gym.Env[Any, Any] = gym.Env()
    if env is not None:
        spaces, described.spec = _describe(env)
    elif isinstance(episodes, Recording):
        spaces = episodes.observation_space, episodes.action_space
    else:
        spaces = _widest_space(first.observations), _widest_space(first.actions)
    buffers: Any = _buffers(itertools.chain([first], remaining), spaces)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"`\w+` is set to None|env_spec is None")
            return minari.create_dataset_from_buffers(
                dataset_id,
                buffers,
                described,
                observation_space=spaces[0],
                action_space=spaces[1],
                jpeg_encoding=False,
                **metadata,
            )
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def load(dataset_id: str) -> Sequence[Episode]:
    """Open a local Minari dataset as a lazy sequence of episodes.

    Infos that hold a number or an array for each observation become extras, and nested ones are named "outer/inner".
    """
    return _Episodes(minari.load_dataset(dataset_id))


class _Episodes(LazyEpisodes):
    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def __repr__(self) -> str:
        return f"<Minari dataset {self._dataset.id}: {len(self):,} episodes>"

    def _read(self, indices: Sequence[int]) -> Iterator[Episode]:
        storage = self._dataset.storage
        return map(_episode, storage.get_episodes(indices), storage.get_episode_metadata(indices))


def _episode(data: dict[str, Any], metadata: dict[str, Any]) -> Episode:
    rows = (len(data["rewards"]) + 1,)
    infos = {
        "/".join(name): column
        for name, column in flatten(data["infos"] or {}).items()
        if np.shape(column)[:1] == rows and np.asarray(column).dtype.kind in "biuf"
    }
    present = {name: infos.pop(f"_{name}") for name in list(infos) if _is_mask(infos.get(f"_{name}"))}
    return Episode(
        data["observations"],
        data["actions"],
        data["rewards"],
        data["terminations"][-1],
        data["truncations"][-1],
        infos,
        present,
        metadata.get("options", {}).get("episode_start", 0),
    )


def _is_mask(column: NDArray[Any] | None) -> bool:
    return column is not None and column.ndim == 1 and column.dtype == np.bool_


def _buffers(episodes: Iterable[Episode], spaces: _Spaces) -> Iterator[EpisodeBuffer]:
    trees = {
        "observations": space_tree("export", "observation", spaces[0]),
        "actions": space_tree("export", "action", spaces[1]),
    }
    structure, leaves = Structure.of(**trees), flatten(trees)
    for name in leaves:
        if any("/" in key for key in name if isinstance(key, str)):
            raise ValueError(f"Minari cannot store {label(name)}, since the key has a slash")
    for episode in episodes:
        check_structure(structure, Structure.of(episode.observations, episode.actions))
        columns = episode.columns()
        for name, space in leaves.items():
            check_shape(name, space.shape, columns[name].shape[1:])
        masks = {f"_{name}": given for name, given in episode.present.items() if not given.all()}
        if clashes := [name for name in episode.extras if f"_{name}" in episode.extras]:
            raise ValueError(f"export cannot tell the extra '_{clashes[0]}' from the mask of {clashes[0]!r}")
        is_last = np.arange(len(episode)) == len(episode) - 1
        parts: dict[str, Any] = {
            "rewards": episode.rewards,
            "terminations": is_last & episode.terminated,
            "truncations": is_last & episode.truncated,
        }
        yield EpisodeBuffer(
            options={"episode_start": episode.start} if episode.start else None,
            observations=episode.observations,
            actions=episode.actions,
            infos=episode.extras | masks,
            **parts,
        )


def _describe(env: AnyEnv) -> tuple[_Spaces, EnvSpec | None]:
    if isinstance(env, str):
        with contextlib.closing(gym.make(env)) as made:
            return _describe(made)
    if isinstance(env, gym.vector.VectorEnv):
        return (env.single_observation_space, env.single_action_space), None
    spec = env.spec
    if spec is not None:  # an env recovered from the dataset must not write to the recording
        wrappers = tuple(each for each in spec.additional_wrappers if each.name != "Recorder")
        spec = dataclasses.replace(spec, additional_wrappers=wrappers)
    return (env.observation_space, env.action_space), spec


def _widest_space(columns: Any) -> gym.Space[Any]:
    if isinstance(columns, dict):
        return gym.spaces.Dict({key: _widest_space(each) for key, each in columns.items()})
    if isinstance(columns, tuple):
        return gym.spaces.Tuple(map(_widest_space, columns))
    dtype = columns.dtype
    low, high = (-np.inf, np.inf) if dtype.kind == "f" else (0, 1)
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return gym.spaces.Box(low, high, columns.shape[1:], dtype)
