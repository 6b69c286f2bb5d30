"""The Atari IDs against the bare emulator, the stock chains and the C++ vector envs. Times are for one env's step."""

import contextlib
import functools
import itertools
import multiprocessing
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection

import ale_py
import gymnasium as gym
import numpy as np
from ale_py import Action
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, AutoresetMode

import gym_wrappers_plus as gwp
from benchmarks.timing import Row, race
from gym_wrappers_plus.envs.atari.roms import rom_path

GAMES = ("Pong", "Breakout", "Qbert")
ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
N_ENVS, STEPS = 16, 20  # each timed call takes STEPS steps
ROUNDS = 41  # many, since a step costs more in some phases of a game, and a virtual core comes and goes


def random_actions(n: int, *shape: int) -> Iterator:
    actions = np.random.default_rng(0).integers(n, size=(4096, *shape))
    return itertools.cycle(actions if shape else actions.tolist())


def bare(game: str, n_envs: int = 1) -> Callable[[], None]:
    """Four frames and the RAM, with nothing around them.

    As in the IDs, a new game restores a state from after its no-ops, and each life starts with FIRE.
    """
    emulators = [gwp.atari.Emulator(game).ale for _ in range(n_envs)]
    for ale in emulators * 15:
        ale.act(Action.NOOP)
    start = emulators[0].cloneState()
    legal = emulators[0].getMinimalActionSet()
    actions = random_actions(len(legal))
    fire = [Action.FIRE] * 4 * (Action.FIRE in legal)

    def play() -> None:
        for ale in emulators * STEPS:
            action, lives = legal[next(actions)], ale.lives()
            for _ in range(4):
                ale.act(action)
            ale.getRAM()
            if over := ale.game_over():
                ale.restoreState(start)
            if over or 0 < ale.lives() < lives:
                for action in [Action.NOOP] * (0 if over else 4) + fire:
                    ale.act(action)

    return play


def serve_bare(game: str, n_envs: int, pipe: Connection) -> None:
    play = bare(game, n_envs)
    while pipe.recv():
        play()
        pipe.send(True)


@contextlib.contextmanager
def bare_on_cores(game: str, n_cores: int) -> Iterator[Callable[[], None]]:
    """Emulators that run free on every core: they wait for each other once a call, not once a step."""
    pipes = [multiprocessing.Pipe() for _ in range(n_cores)]
    for (_, theirs), envs in zip(pipes, np.array_split(range(N_ENVS), n_cores), strict=True):
        multiprocessing.Process(target=serve_bare, args=(game, len(envs), theirs), daemon=True).start()

    def play() -> None:
        for ours, _ in pipes:
            ours.send(True)
        for ours, _ in pipes:
            ours.recv()

    yield play
    for ours, _ in pipes:
        ours.send(False)


def stock_ram(game: str) -> gym.Env:
    """The nearest to PomdpRam from SB3's and Gymnasium's wrappers. It neither blanks nor freezes."""
    from stable_baselines3.common import atari_wrappers as sb3

    env = gym.make(f"ale_py:ALE/{game}-v5", obs_type="ram", frameskip=1, repeat_action_probability=0.0)
    env = sb3.EpisodicLifeEnv(sb3.MaxAndSkipEnv(sb3.NoopResetEnv(env)))
    env = sb3.ClipRewardEnv(sb3.FireResetEnv(env) if "FIRE" in env.unwrapped.get_action_meanings() else env)
    space, rng = gym.spaces.Box(-2, 2, (128,)), np.random.default_rng(0)
    env = wrappers.TransformObservation(env, lambda ram: (ram.astype(np.float32) - 128) / 128, space)
    env = wrappers.FlattenObservation(wrappers.FrameStackObservation(env, 4))
    return wrappers.TransformObservation(
        env, lambda stack: stack + 0.01 * rng.standard_normal(512, np.float32), env.observation_space
    )


def stock_pixels(game: str) -> gym.Env:
    env = gym.make(f"ale_py:ALE/{game}-v5", obs_type="grayscale", frameskip=1, repeat_action_probability=0.0)
    return wrappers.FrameStackObservation(wrappers.AtariPreprocessing(env), 4)


def native_pixels(game: str, n_envs: int) -> gym.vector.VectorEnv:
    """ale-py's C++ chain, whose other defaults are those of the DeepMind IDs."""
    return ale_py.AtariVectorEnv(rom_path(game).stem, n_envs, episodic_life=True)


def single(env: gym.Env) -> Callable[[], None]:
    env.reset(seed=0)
    actions = random_actions(env.action_space.n)

    def play() -> None:
        for _ in range(STEPS):
            _, _, terminated, truncated, _ = env.step(next(actions))
            if terminated or truncated:
                env.reset()

    return play


def vector(envs: gym.vector.VectorEnv, n_actions: int, n_envs: int = N_ENVS) -> Callable[[], None]:
    envs.reset()
    actions = random_actions(n_actions, n_envs)

    def play() -> None:
        for _ in range(STEPS):
            envs.step(next(actions))

    return play


def single_rows(game: str) -> Iterator[Row]:
    ram, pixels = gym.make(f"PomdpRam-{game}-v0"), gym.make(f"DeepMind-{game}-v0")
    stock, native = stock_pixels(game), vector(native_pixels(game, 1), pixels.action_space.n, 1)
    ours, peer = race(single(ram), bare(game), per_call=STEPS, rounds=ROUNDS, seconds=0.03)
    yield Row(f"PomdpRam-{game}-v0, a step", ours, "bare emulator", peer, 0.93)
    ours, chain, cpp = race(
        single(pixels), single(stock), native, per_call=STEPS, rounds=ROUNDS, seconds=0.03
    )
    yield Row(f"DeepMind-{game}-v0, a step", ours, "AtariPreprocessing + FrameStackObservation", chain, 1.3)
    yield Row(f"DeepMind-{game}-v0, a step", ours, "ale-py's C++ vector env with one env", cpp, 1)
    if game != "Breakout":  # the last two rows are much the same in every game
        return
    ours, peer = race(lambda: pixels.reset(seed=1), lambda: stock.reset(seed=1), rounds=3)
    yield Row(f"DeepMind-{game}-v0, a seeded reset", ours, "the same chain", peer, 10)
    env, ale = gwp.Rewindable(ram), ram.unwrapped.ale
    env.reset(seed=0)
    ours, peer = race(lambda: env.set_state(env.get_state()), lambda: ale.restoreState(ale.cloneState()))
    yield Row(f"get_state + set_state, PomdpRam-{game}-v0", ours, "cloneState + restoreState", peer, 1 / 1.5)


def vector_ram_rows(game: str) -> Iterator[Row]:
    mode = AutoresetMode.SAME_STEP  # a reset is no step for the bare emulators either
    with (
        contextlib.closing(gym.make_vec(f"PomdpRam-{game}-v0", N_ENVS, autoreset_mode=mode)) as envs,
        bare_on_cores(game, envs.n_workers) as emulators,
    ):
        n = envs.single_action_space.n
        work, play = f"PomdpRam-{game}-v0, {N_ENVS} envs, a step of one", vector(envs, n)
        ours, floor = race(play, emulators, per_call=STEPS * N_ENVS, rounds=ROUNDS)
        yield Row(work, ours, "bare emulators on every core", floor, 0.9)
        if game != "Breakout":  # loading ROMs is most of this suite's time, so slower peers get one game
            return
        stock_envs = [functools.partial(stock_ram, game)] * N_ENVS
        with contextlib.closing(AsyncVectorEnv(stock_envs, autoreset_mode=mode)) as stock:
            ours, peer = race(play, vector(stock, n), per_call=STEPS * N_ENVS, rounds=ROUNDS)
        yield Row(work, ours, "AsyncVectorEnv of SB3's and Gymnasium's wrappers", peer, 1.9)


def vector_pixel_rows(game: str) -> Iterator[Row]:
    import envpool

    with contextlib.ExitStack() as stack:
        envs = gym.make_vec(f"DeepMind-{game}-v0", N_ENVS)
        peers = {"ale-py's C++ vector env": native_pixels(game, N_ENVS)}
        if game == "Breakout":  # where ale-py's is slow; in Pong the two are level
            peers["EnvPool"] = envpool.make_gymnasium(
                f"{game}-v5", num_envs=N_ENVS, episodic_life=True, reward_clip=True
            )
        sides = [
            vector(stack.enter_context(contextlib.closing(each)), envs.single_action_space.n)
            for each in (envs, *peers.values())
        ]
        ours, *times = race(*sides, per_call=STEPS * N_ENVS, rounds=ROUNDS)
    work = f"DeepMind-{game}-v0, {N_ENVS} envs, a step of one"
    for name, peer in zip(peers, times, strict=True):
        yield Row(work, ours, name, peer, 1.2 if game == "Qbert" else 1)


def rows() -> Iterator[Row]:
    for game in (*GAMES, "MsPacman"):
        yield from single_rows(game)
    for game in GAMES:
        yield from vector_ram_rows(game)
    for game in GAMES:
        yield from vector_pixel_rows(game)
