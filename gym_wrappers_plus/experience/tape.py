"""Recording the episodes of one env."""

import math
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from numpy.typing import NDArray

from gym_wrappers_plus.experience.blocks import OPEN, TERMINATED, TRUNCATED
from gym_wrappers_plus.experience.sheet import OWNER, Sheet


class Tape:
    """Writes steps to a sheet, and hands each block over when it is full or its episode ends."""

    def __init__(self, sheet: Sheet) -> None:
        self.sheet = sheet
        self._is_running = False
        self._row = 0  # of the current observation
        self._start = 0  # the steps of this episode in earlier blocks
        self._episode = 0

    def begin(self, observation: Any, info: dict[str, Any]) -> None:
        """Start an episode."""
        self._put_observation(0, observation)
        self._is_running = True
        self._put_info(info)

    def annotate(self, values: dict[str, Any]) -> None:
        """Attach values to the current observation: all of them, or none."""
        if not self._is_running:
            raise ResetNeeded(
                f"{OWNER} has no episode in progress to annotate. For the value at a truncation, pass final_value="
            )
        sheet = self.sheet
        for name, array in [(name, sheet.check_extra(name, value)) for name, value in values.items()]:
            sheet.put_extra(name, self._row, array)

    def copy_action(self, action: Any) -> list[NDArray[Any]]:
        """Copy an action before the env, which may change it, gets it."""
        if not self._is_running:
            raise ResetNeeded(f"{OWNER} has no episode in progress: call reset before step")
        return [leaf.pick(action).copy() for leaf in self.sheet.actions]

    def add(self, action: list[NDArray[Any]], result: tuple[Any, Any, Any, Any, dict[str, Any]]) -> None:
        """Record what `step` returned."""
        observation, reward, terminated, truncated, info = result
        sheet, row = self.sheet, self._row
        if row + 1 == sheet.depth:
            sheet.deepen()
        try:
            self._put_observation(row + 1, observation)
            sheet.rewards.data[row] = reward if type(reward) is float else np.asarray(reward, float).item()
        except (TypeError, ValueError):
            self.cut()  # the env has moved on, and later steps would not follow from the last one recorded
            raise
        for i, leaf in enumerate(sheet.actions):
            leaf.column.put(row, action[i])
        self._row = row + 1
        try:
            if info:
                self._put_info(info)
        finally:
            if terminated or truncated:
                is_final = "game_over" in info and (info["game_over"] or truncated)
                score = float(info.get("score", math.nan)) if is_final else math.nan
                self._end(TERMINATED * bool(terminated) + TRUNCATED * bool(truncated), score)
            elif self._row >= sheet.block_size:
                self._hand_over(OPEN, math.nan)

    def cut(self) -> None:
        """End the episode in progress as truncated, or drop it if it has no steps."""
        if self._is_running and self._start + self._row:
            self._end(TRUNCATED, math.nan)
        self._is_running = False
        self.sheet.clear_extras(slice(1))

    def _put_observation(self, row: int, observation: Any) -> None:
        for leaf in self.sheet.observations:
            leaf.column.put(row, leaf.pick(observation))

    def _put_info(self, info: dict[str, Any]) -> None:
        sheet = self.sheet
        for key in sheet.watched(info):
            if info[key] is not None:
                sheet.put_extra(key, self._row, sheet.check_extra(key, info[key]))

    def _end(self, end: int, score: float) -> None:
        self._is_running = False
        try:
            if end == TRUNCATED and self.sheet.lacks_value(self._row):
                self.sheet.put_final_value(self._row)
        finally:
            self._hand_over(end, score)

    def _hand_over(self, end: int, score: float) -> None:
        sheet, steps = self.sheet, self._row
        for column in sheet.step_columns:
            column.data[steps] = 0
        columns = {name: column.data[: steps + 1] for name, column in sheet.columns.items()}
        numbers = np.array([steps, end, self._start, self._episode])
        try:
            sheet.deliver(
                sheet.blocks(columns, numbers[:1], numbers[1:2], numbers[2:3], numbers[3:], np.array([score]))
            )
        finally:
            self._row = 0
            if end == OPEN:
                self._start += steps
                for rows in columns.values():
                    rows[0] = rows[steps]
            else:
                self._start, self._episode = 0, self._episode + 1
            sheet.clear_extras(slice(end == OPEN, steps + 1))
