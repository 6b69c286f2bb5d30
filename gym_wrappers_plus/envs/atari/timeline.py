"""Exact saving and restoring of ALE, whose own states leave out part of the video chip.

They lack the two screen buffers, which show through wherever a frame is drawn short, and whether a frame is
unfinished, as when Qbert starts or a board game thinks. Replaying from a slightly earlier state rebuilds both.
"""

import math
from typing import NamedTuple, TypeAlias

from ale_py import Action, ALEInterface, ALEState

Event: TypeAlias = Action | None  # a frame under that action, or a reset
Marks: TypeAlias = tuple[tuple[ALEState, tuple[Event, ...]], ...]

_LEAD_IN = 4  # frames replayed to rebuild the screens
_RARE_MARKS = 256  # frames between marks, when they are unlikely to be needed
_UNFINISHED_CYCLES = 50_000  # ALE gives up on a frame after 25,000 instructions, of 2 cycles or more


class Moment(NamedTuple):
    """Restore the first mark, replay the events after every mark, then restore `end` if there is one."""

    marks: Marks
    end: ALEState | None = None
    marks_to_wait: int = 0


class Timeline:
    """The recent past of an emulator: a few marked states, each with the events that followed it."""

    def __init__(self, ale: ALEInterface, game: str, shows_screens: bool) -> None:
        self._ale = ale
        # In Yars' Revenge, what the last frame left in the video chip decides collisions, and so reaches the RAM.
        self._needs_screens = shows_screens or game == "YarsRevenge"
        # ALE saves Miniature Golf's counters as bools, and pays about -1e9 after loading them.
        self._replays_whole_game = game == "MiniatureGolf"
        self._power_on = ale.cloneState()
        self._mark_every = math.inf if self._replays_whole_game else _RARE_MARKS
        self._marks: list[tuple[ALEState, list[Event]]] = [(self._power_on, [None])]
        self._known_finished = False
        self._marks_to_wait = (
            0  # unfinished frames rebuild no screen, so the past before them is kept a while
        )

    def expect_rewinds(self) -> None:
        """Mark every step from now on if restoring has to replay, so that it replays little."""
        if self._needs_screens and not self._replays_whole_game:
            self._mark_every = 1

    def reset(self, from_power_on: bool) -> None:
        """Start a new game. Some games remember earlier ones, unless they start from power-on."""
        start = self._power_on if from_power_on else self._ale.cloneState()
        self.restore(Moment(((start, (None,)),)))

    def open_log(self) -> list[Event]:
        """Return the list to which the caller appends the action of each frame that it is about to play."""
        if len(self._marks[-1][1]) >= self._mark_every:
            now = self._look()
            if self._known_finished:
                self._forget()
                self._marks.append((now, []))
                self._marks_to_wait -= 1
        self._known_finished = False
        return self._marks[-1][1]

    def save(self) -> Moment:
        """Capture the present."""
        if self._replays_whole_game:
            return Moment(self._frozen_marks())
        now = self._look()
        if self._known_finished and not self._needs_screens:
            return Moment(((now, ()),))
        self._forget()
        return Moment(self._frozen_marks(), now if self._known_finished else None, self._marks_to_wait)

    def restore(self, moment: Moment) -> None:
        """Go back to what `save` returned."""
        ale, (marks, end, self._marks_to_wait) = self._ale, moment
        start, events = marks[0]
        if not (self._known_finished or (events and events[0] is None)):  # a reset works from any frame
            self._finish_frame()
        ale.restoreState(start)
        self._marks = [(state, list(log)) for state, log in marks]
        for _, log in marks:
            for event in log:
                if event is None:
                    ale.reset_game()
                else:
                    ale.act(event)
        if end is not None:
            ale.restoreState(end)
        self._known_finished = end is not None or not events

    def _frozen_marks(self) -> Marks:
        return tuple((state, tuple(log)) for state, log in self._marks)

    def _look(self) -> ALEState:
        now = self._ale.cloneState()
        self._known_finished = _is_finished(now)
        if not self._known_finished:
            self._marks_to_wait = _LEAD_IN
        return now

    def _finish_frame(self) -> None:
        if _is_finished(self._ale.cloneState()):
            return
        self._ale.reset_game()  # a board game may think for hours
        while not (_is_finished(self._ale.cloneState()) or self._ale.game_over()):
            self._ale.act(Action.NOOP)

    def _forget(self) -> None:
        while self._marks_to_wait <= 0 and sum(len(log) for _, log in self._marks[1:]) >= _LEAD_IN:
            del self._marks[0]


def _is_finished(state: ALEState) -> bool:
    """Tell that the last frame ran to its end, from the cycles since it began: Stella stores them first."""
    data = state.serialize()
    at = data.index(b"System") + len(b"System")
    return int.from_bytes(data[at : at + 4], "little") < _UNFINISHED_CYCLES
