"""Where a recorder's blocks wait until the memory and the file have each taken them."""

from gym_wrappers_plus.experience.atomic import Call
from gym_wrappers_plus.experience.blocks import Blocks
from gym_wrappers_plus.experience.file.writer import LateScore, Writer
from gym_wrappers_plus.experience.memory import EpisodeMemory


class Outbox:
    """A queue for each destination. A destination takes a block and removes it from its queue in one go."""

    def __init__(self, memory: EpisodeMemory | None, writer: Writer | None) -> None:
        self.memory, self.writer = memory, writer
        self.sync_due: float | None = None  # by `time.monotonic`: when `deliver` has to sync the file
        self._for_memory: list[Blocks] = []

    def queueing(self, blocks: Blocks) -> list[Call]:
        """Return the calls that queue blocks."""
        calls: list[Call] = [] if self.memory is None else [(self._for_memory.append, blocks)]
        return calls if self.writer is None else [*calls, (self.writer.queue.append, blocks)]

    def add_late_score(self, episode: int, score: float) -> None:
        """Queue the score of a game that ended in the reset after an episode. Only a file keeps scores."""
        if self.writer is not None and episode >= 0:
            self.writer.queue.append(LateScore(episode, score))

    def deliver(self) -> None:
        """Empty the queues. The memory gets its blocks even if the file fails."""
        try:
            if self.writer is not None:
                self.writer.flush()
                self.sync_due = self.writer.sync_due
        finally:
            if self._for_memory and self.memory is not None:
                self.memory.take_blocks(self._for_memory)

    def leave_file_to_original(self) -> None:
        """In a copy or a forked child, keep the steps so far out of the file, where the original puts them."""
        if self.writer is not None:
            self.writer.queue.clear()

    def close_file(self) -> None:
        """Empty the file's queue and close it."""
        if self.writer is not None:
            self.writer.close()
