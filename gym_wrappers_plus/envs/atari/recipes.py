"""The Atari stacks, one line a wrapper."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode

from gym_wrappers_plus.core.checks import check_bool, check_choice, check_float, check_int
from gym_wrappers_plus.envs.atari.emulator import Emulator
from gym_wrappers_plus.envs.atari.episodic_life import EpisodicLife
from gym_wrappers_plus.envs.atari.fire_reset import FireReset
from gym_wrappers_plus.envs.atari.frame_skip import FrameSkip
from gym_wrappers_plus.envs.atari.noop_reset import NoopReset
from gym_wrappers_plus.envs.atari.scale_bytes import ScaleBytes
from gym_wrappers_plus.envs.atari.sign_reward import SignReward
from gym_wrappers_plus.envs.atari.warp_frame import WarpFrame
from gym_wrappers_plus.vector.process import ProcessVectorEnv
from gym_wrappers_plus.wrappers.flicker import Flicker
from gym_wrappers_plus.wrappers.history import History
from gym_wrappers_plus.wrappers.pomdp_stack import PomdpStack

_POMDP_KEYWORDS = ("n_frames", "noise_scale", "zero_p", "duplicate_p", "reward_noise")


def wrap_deepmind(
    game: str,
    *,
    obs_type: str = "pixels",
    noop_max: int = 30,
    frame_skip: int = 4,
    episodic_life: bool = True,
    clip_rewards: bool = True,
    frame_stack: int = 4,
    scale: bool | None = None,
    warp: bool = True,
    max_pool: bool | None = None,
    repeat_action_probability: float = 0.0,
    flicker: float | None = None,
    pomdp: Mapping[str, Any] | None = None,
    evaluation: bool = False,
    **emulator_kwargs: Any,
) -> gym.Env[Any, Any]:
    """Build an Atari game under the preprocessing of Mnih et al. (2015).

    `obs_type` is "pixels" or "ram". By default pixels are max-pooled and RAM is scaled. `flicker` is the
    probability that a frame is blanked before it is stacked. `pomdp` holds keywords for a `PomdpStack`, which then
    does the stacking. `evaluation` turns off life loss, clipping and reward noise. Other keywords go to `Emulator`.

    >>> wrap_deepmind("Pong").observation_space
    Box(0, 255, (4, 84, 84), uint8)
    >>> wrap_deepmind("Pong", obs_type="ram", pomdp={"zero_p": 0.5}).observation_space.shape
    (512,)
    """
    flag = functools.partial(check_bool, "wrap_deepmind")
    pixels = check_choice("wrap_deepmind", "obs_type", obs_type, ("pixels", "ram")) == "pixels"
    noop_max = check_int("wrap_deepmind", "noop_max", noop_max, 0)
    frame_skip = check_int("wrap_deepmind", "frame_skip", frame_skip, 1)
    frame_stack = check_int("wrap_deepmind", "frame_stack", frame_stack, 1)
    warp = flag("warp", warp) and pixels
    training = not flag("evaluation", evaluation)
    pomdp = None if pomdp is None else _pomdp_kwargs(pomdp, frame_stack, training)

    reads = "grayscale" if warp else "rgb" if pixels else "ram"
    emulator = Emulator(
        game, obs_type=reads, repeat_action_probability=repeat_action_probability, **emulator_kwargs
    )
    env: gym.Env[Any, Any] = emulator
    if noop_max:
        env = NoopReset(env, noop_max)
    env = FrameSkip(env, frame_skip, max_pool=pixels if max_pool is None else max_pool)
    if flag("episodic_life", episodic_life) and training:
        env = EpisodicLife(env)
    if "FIRE" in emulator.get_action_meanings():
        env = FireReset(env)
    if warp:
        env = WarpFrame(env)
    if not pixels if scale is None else flag("scale", scale):
        env = ScaleBytes(env)
    if flag("clip_rewards", clip_rewards) and training:
        env = SignReward(env)
    if flicker is not None:
        env = Flicker(env, flicker)
    if pomdp is not None:
        return PomdpStack(env, **pomdp)
    return History(env, frame_stack, padding="reset", flatten=False)


def _pomdp_kwargs(pomdp: Mapping[str, Any], frame_stack: int, training: bool) -> dict[str, Any]:
    if not isinstance(pomdp, Mapping) or not set(pomdp) <= set(_POMDP_KEYWORDS):
        raise TypeError(
            f"wrap_deepmind needs pomdp to be a dict with keys among {_POMDP_KEYWORDS}, got {pomdp!r}"
        )
    if frame_stack not in (4, pomdp.get("n_frames", frame_stack)):
        raise ValueError(
            f"wrap_deepmind needs one size for the stack, got frame_stack={frame_stack}, n_frames={pomdp['n_frames']}"
        )
    return {"n_frames": frame_stack, **pomdp, **({} if training else PomdpStack.evaluation_kwargs)}


def deepmind(game: str, **kwargs: Any) -> gym.Env[Any, Any]:
    """Build `DeepMind-<Game>-v0`."""
    return wrap_deepmind(game, **kwargs)


def flicker(game: str, *, p: float = 0.5, frame_stack: int = 1, **kwargs: Any) -> gym.Env[Any, Any]:
    """Build `Flicker-<Game>-v0`."""
    p = check_float("Flicker", "p", p, 0, 1)
    return wrap_deepmind(game, flicker=p, frame_stack=frame_stack, **kwargs)


def pomdp_ram(game: str, **kwargs: Any) -> gym.Env[Any, Any]:
    """Build `PomdpRam-<Game>-v0`, which takes the keywords of `PomdpStack` directly."""
    if "pomdp" in kwargs:
        raise TypeError(f"PomdpRam takes {_POMDP_KEYWORDS} directly, got pomdp={kwargs['pomdp']!r}")
    pomdp = {name: kwargs.pop(name) for name in _POMDP_KEYWORDS if name in kwargs}
    return wrap_deepmind(game, obs_type="ram", pomdp=pomdp, **kwargs)


def _vector(
    recipe: Callable[..., gym.Env[Any, Any]],
    num_envs: int,
    *,
    autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    n_workers: int | None = None,
    context: str | None = None,
    **kwargs: Any,
) -> ProcessVectorEnv:
    spec = EnvSpec(recipe.__name__, recipe, order_enforce=False, disable_env_checker=True)
    env_fns = [functools.partial(gym.make, spec, **kwargs)] * check_int("make_vec", "num_envs", num_envs, 1)
    return ProcessVectorEnv(env_fns, autoreset_mode=autoreset_mode, n_workers=n_workers, context=context)


deepmind_vector = functools.partial(_vector, deepmind)
flicker_vector = functools.partial(_vector, flicker)
pomdp_ram_vector = functools.partial(_vector, pomdp_ram)

for _recipe in (deepmind, flicker, pomdp_ram):
    vars(_recipe)["metadata"] = Emulator.metadata  # where `gymnasium.make` looks for the render modes
