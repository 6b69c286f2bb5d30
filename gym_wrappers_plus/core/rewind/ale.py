"""The emulator of a stock ALE env."""

import random
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_wrappers_plus.core.rewind.parts import Part

_STICKINESS = "repeat_action_probability"
# These games keep more in the video chip than an ALEState holds, so only playing the episode again restores them.
REPLAYED_GAMES = frozenset({"air_raid", "tic_tac_toe_3d", "video_checkers", "video_chess", "yars_revenge"})
_NOOP = (0, 0.0)  # an action and its paddle strength


def reset_ends_mid_frame(ale: Any) -> bool:
    """Tell whether a reset leaves this game's frame unfinished, as in Qbert and Tetris. This plays on the emulator."""
    ale.reset_game()
    start = ale.cloneState(include_rng=True)
    outcomes = set()
    for _ in range(2):
        ale.act(0)
        outcomes.add(ale.getRAM().tobytes())
        for _ in range(4):
            ale.act(0)
        ale.restoreState(start)
    return len(outcomes) > 1


def restore_machine(ale: Any, machine: Any, was_mid_frame: bool, is_mid_frame: bool) -> None:
    """Call `restoreState`, and also restore whether a frame is unfinished, which an `ALEState` does not hold."""
    if was_mid_frame:
        ale.reset_game()
    elif is_mid_frame:
        ale.restoreState(machine)
        ale.act(0)
    ale.restoreState(machine)


class RewindableALE:
    """Stands in for an `ALEInterface`, and keeps what its `cloneState` leaves out: the sticky action and the screen.

    The emulator's own stickiness is turned off and done here, with the same draws, so a seed gives the same game.
    """

    def __init__(self, ale: Any) -> None:
        self.interface = ale
        self.stickiness: float = ale.getFloat(_STICKINESS)
        self.draws = random.Random(0)
        self.held: tuple[Any, float] = _NOOP
        self.screen: NDArray[np.uint8] | None = None  # of a restored state, until the emulator draws again
        self.starts_mid_frame = False
        self.keeps_log = False
        self.log: list[Any] = []  # the machine after the last reset, then the action of each frame
        self.is_fresh = True  # no frame has run since a reset
        ale.setFloat(_STICKINESS, 0.0)
        self._seed_draws()

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "interface"), name)

    def act(self, action: Any, paddle_strength: float = 1.0) -> Any:
        """Emulate one frame."""
        # ALE draws 32 bits for each of two players.
        if self.draws.getrandbits(64) % 2**32 >= self.stickiness * 2**32:
            self.held = action, paddle_strength
        self.screen, self.is_fresh = None, False
        if self.keeps_log:
            self.log.append(self.held)
        return self.interface.act(*self.held)

    def reset_game(self) -> None:
        """Start a new game."""
        self.held, self.screen, self.is_fresh = (0, self.held[1]), None, True
        self.interface.reset_game()
        if self.keeps_log:
            self.log = [self.interface.cloneState(include_rng=True)]

    def loadROM(self, path: Any) -> None:
        """Load a game, which is also when a new seed takes effect."""
        self.interface.loadROM(path)
        self.held, self.screen, self.is_fresh = _NOOP, None, True
        self._seed_draws()

    def getFloat(self, key: str) -> Any:
        """Read a setting."""
        return self.stickiness if key == _STICKINESS else self.interface.getFloat(key)

    def getScreenRGB(self, *buffer: NDArray[np.uint8]) -> Any:
        """Return the screen, or write it into `buffer`."""
        if self.screen is None:
            return self.interface.getScreenRGB(*buffer)
        return np.copyto(buffer[0], self.screen) if buffer else self.screen.copy()

    def _seed_draws(self) -> None:
        twister: Any = np.random.RandomState(self.interface.getInt("random_seed") % 2**32).get_state()
        self.draws.setstate((3, (*twister[1].tolist(), twister[2]), None))


class Emulator(Part):
    """The `ale` of an `ale_py.AtariEnv`."""

    def __init__(self, layer: Any) -> None:
        super().__init__(layer)
        if not isinstance(layer.ale, RewindableALE):
            layer.ale = RewindableALE(layer.ale)
            before = layer.ale.cloneState(include_rng=True)
            if layer.ale.stickiness:  # the emulator reads its settings only when it loads a game
                layer.load_game()
            layer.ale.keeps_log = layer._game in REPLAYED_GAMES
            layer.ale.starts_mid_frame = reset_ends_mid_frame(layer.ale.interface)
            restore_machine(layer.ale.interface, before, layer.ale.starts_mid_frame, False)
        self._ale: RewindableALE = layer.ale
        self.landmarks = [self._ale, self._ale.interface]

    def capture(self) -> Any:
        ale = self._ale
        screen = ale.getScreenRGB() if self.layer.render_mode == "rgb_array" else None
        machine = tuple(ale.log) if ale.keeps_log else ale.interface.cloneState(include_rng=True)
        return machine, ale.is_fresh, ale.held, ale.draws.getstate(), screen

    def restore(self, saved: Any, keep_learned: bool) -> None:
        ale = self._ale
        machine, was_fresh, ale.held, draws, ale.screen = saved
        if ale.keeps_log:
            ale.log = list(machine)
            restore_machine(ale.interface, machine[0], True, False)
            for held in machine[1:]:
                ale.interface.act(*held)
        else:
            mid_frame = ale.starts_mid_frame
            restore_machine(ale.interface, machine, mid_frame and was_fresh, mid_frame and ale.is_fresh)
        ale.is_fresh = was_fresh
        ale.draws.setstate(draws)

    def reseed_layer(self, seed: int) -> None:
        """Redraw which actions will stick."""
        self._ale.draws.seed(seed)
