"""Exact saving and restoring of ALE, whose own states leave out part of the video chip.

They lack the two screen buffers, which show through wherever a frame is drawn short, and whether a frame is
unfinished, as when Qbert starts or a board game thinks. Replaying from a slightly earlier state rebuilds both.
"""

from typing import NamedTuple, TypeAlias

from ale_py import Action, ALEInterface, ALEState

Event: TypeAlias = Action | None  # a frame under that action, or a reset

_LEAD_IN = 4  # frames replayed to rebuild the screens
_RARE_MARKS = 256  # frames between marks, when they are unlikely to be needed
_UNFINISHED_CYCLES = 50_000  # ALE gives up on a frame after 25,000 instructions, of 2 cycles or more


class Moment(NamedTuple):
    """Restore `start`, replay `events`, then restore `end` if there is one."""

    start: ALEState
    events: tuple[Event, ...]
    end: ALEState | None


class Timeline:
    """The recent past of an emulator: a few marked states, each with the events that followed it."""

    def __init__(self, ale: ALEInterface, needs_screens: bool) -> None:
        self._ale, self._needs_screens = ale, needs_screens
        self._power_on = ale.cloneState()
        self._mark_every = _RARE_MARKS
        self._marks: list[tuple[ALEState, list[Event]]] = [(self._power_on, [None])]
        self._known_finished = False
        self._marks_to_wait = (
            0  # unfinished frames rebuild no screen, so the past before them is kept a while
        )

    def expect_rewinds(self) -> None:
        """Mark every step from now on if restoring has to replay, so that it replays little."""
        if self._needs_screens:
            self._mark_every = 1

    def reset(self, from_power_on: bool) -> None:
        """Start a new game. Some games remember earlier ones, unless they start from power-on."""
        self.restore(Moment(self._power_on if from_power_on else self._ale.cloneState(), (None,), None))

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
        now = self._look()
        if self._known_finished and not self._needs_screens:
            return Moment(now, (), None)
        self._forget()
        events = tuple(event for _, log in self._marks for event in log)
        return Moment(self._marks[0][0], events, now if self._known_finished else None)

    def restore(self, moment: Moment) -> None:
        """Go back to what `save` returned."""
        ale, (start, events, end) = self._ale, moment
        if not (self._known_finished or (events and events[0] is None)):
            self._finish_frame()
        ale.restoreState(start)
        for event in events:
            if event is None:
                ale.reset_game()
            else:
                ale.act(event)
        if end is not None:
            ale.restoreState(end)
        self._marks = [(start, list(events))]
        self._known_finished = end is not None or not events
        self._marks_to_wait = 0 if len(events) <= _LEAD_IN else _LEAD_IN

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
