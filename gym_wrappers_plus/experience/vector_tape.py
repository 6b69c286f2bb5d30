"""Recording the episodes of a vector env."""

import contextlib
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from numpy.typing import NDArray

from gym_wrappers_plus.core.autoreset import Infos, Mask, StepKinds, final_observations, transition_infos
from gym_wrappers_plus.experience.blocks import OPEN, STEP_PARTS, TERMINATED, TRUNCATED, Ints, spans
from gym_wrappers_plus.experience.sheet import OWNER, Sheet


class VectorTape:
    """`Tape` for many envs at once. The blocks that end on one step are handed over together."""

    def __init__(self, sheet: Sheet) -> None:
        self.sheet = sheet
        self._batch = (sheet.n_envs,)
        self._envs = np.arange(sheet.n_envs)
        self._running = np.zeros(sheet.n_envs, np.bool_)
        self._was_reset = False
        self._rows = self._envs.copy()  # of each env's current observation
        self._starts = np.zeros(sheet.n_envs, np.int64)
        self._episodes = self._envs.copy()

    def begin(self, started: Mask, observations: Any, infos: Infos) -> None:
        """Start an episode in some envs."""
        envs = started.nonzero()[0]
        for leaf in self.sheet.observations:
            leaf.column.put(envs, leaf.pick(observations, self._batch).take(envs, 0))
        self._running |= started
        self._was_reset = True
        self._put_infos(started, infos)

    def annotate(self, values: dict[str, Any]) -> None:
        """Attach a row of each value to each env's current observation. An env between episodes ignores its row."""
        self._check_reset("annotate")
        sheet, envs = self.sheet, self._running.nonzero()[0]
        for name, array in [
            (name, sheet.check_extra(name, value, self._batch)) for name, value in values.items()
        ]:
            sheet.put_extra(name, self._rows[envs], array.take(envs, 0))

    def copy_actions(self, actions: Any) -> list[NDArray[Any]]:
        """Copy actions before the env, which may change them, gets them."""
        self._check_reset("step")
        return [leaf.pick(actions, self._batch).copy() for leaf in self.sheet.actions]

    def add(
        self, actions: list[NDArray[Any]], result: tuple[Any, Any, Mask, Mask, Infos], kinds: StepKinds
    ) -> None:
        """Record what `step` returned. Whatever fails once the step is written, the rest still happens."""
        observations, rewards, terminated, truncated, infos = result
        sheet, stepped = self.sheet, self._running & kinds.stepped
        depth = self._rows.item(self._rows.argmax()) // sheet.n_envs + 1
        if depth == sheet.depth:
            sheet.deepen()
        # Envs between episodes write too, into rows that their next episode overwrites.
        rows = self._rows + stepped * sheet.n_envs
        try:
            for leaf in sheet.observations:
                leaf.column.put(rows, leaf.pick(observations, self._batch))
            sheet.rewards.data[self._rows] = rewards
            if "final_obs" in infos:
                self._put_final_observations(rows, infos)
        except (TypeError, ValueError):
            self.cut(self._running)
            raise
        for leaf, array in zip(sheet.actions, actions, strict=True):
            leaf.column.put(self._rows, array)
        self._rows = rows
        ended = kinds.ended & stepped
        if depth < sheet.block_size and not np.count_nonzero(ended | kinds.started):
            self._put_infos(stepped, infos)
            return
        with contextlib.ExitStack() as afterwards:  # runs from the last callback to the first
            if np.count_nonzero(kinds.started):
                afterwards.callback(self.begin, kinds.started, observations, infos)
            ends = TERMINATED * (ended & terminated) + TRUNCATED * (ended & truncated)
            if depth >= sheet.block_size:
                ends[~ended & (rows >= sheet.block_size * sheet.n_envs)] = OPEN
            afterwards.callback(self._hand_over, ends, _scores(transition_infos(infos), truncated))
            if "final_info" in infos:
                self._put_infos(ended, infos["final_info"])
            self._put_infos(stepped & ~kinds.started, infos)

    def cut(self, chosen: Mask) -> None:
        """End the episodes in progress in some envs as truncated, or drop those that have no steps."""
        chosen = chosen & self._running
        has_steps = (self._rows >= self.sheet.n_envs) | (self._starts > 0)
        self._running &= ~chosen
        self.sheet.clear_extras((chosen & ~has_steps).nonzero()[0])
        self._hand_over(TRUNCATED * (chosen & has_steps), None)

    def _check_reset(self, method: str) -> None:
        if not self._was_reset:
            raise ResetNeeded(f"{OWNER} has no episodes in progress: call reset before {method}")

    def _put_final_observations(self, rows: Ints, infos: Infos) -> None:
        envs, finals = final_observations(infos)
        for leaf in self.sheet.observations:
            parts = finals
            for key in leaf.keys:
                parts = [part[key] for part in parts]
            # In the dtype of the batch, to which the other modes would have cast them.
            leaf.column.data[rows[envs]] = np.array(parts).reshape(len(envs), *leaf.shape)

    def _put_infos(self, chosen: Mask, infos: Infos) -> None:
        sheet = self.sheet
        for key in sheet.watched(infos):
            envs = (chosen & infos.get(f"_{key}", True)).nonzero()[0]
            values = infos[key]
            if isinstance(values, np.ndarray) and values.dtype == object:
                envs = envs[[each is not None for each in values[envs]]]
                values = values[envs].tolist()
            elif not isinstance(values, dict):
                values = np.asarray(values).take(envs, 0)
            if len(envs):
                sheet.put_extra(key, self._rows[envs], sheet.check_extra(key, values, envs.shape))

    def _hand_over(self, ends: Ints, scores: NDArray[np.float64] | None) -> None:
        """Hand over the block of each env whose entry in `ends` is not 0."""
        sheet, envs = self.sheet, ends.nonzero()[0]
        if not len(envs):
            return
        ends, lasts = ends[envs], self._rows[envs]
        try:
            if sheet.final_value is not None:
                for row in filter(sheet.lacks_value, lasts[ends == TRUNCATED].tolist()):
                    sheet.put_final_value(row)
        finally:
            steps = lasts // sheet.n_envs
            rows = spans(steps * 0, steps + 1) * sheet.n_envs + envs.repeat(steps + 1)
            for column in sheet.step_columns:
                column.data[lasts] = 0
            columns = {name: column.take(rows) for name, column in sheet.columns.items()}
            blocks = sheet.blocks(
                columns,
                steps,
                ends,
                self._starts[envs],
                self._episodes[envs],
                None if scores is None else scores[envs],
            )
            sheet.clear_extras(rows)
            self._move_on(envs, ends == OPEN, steps, columns)
            sheet.deliver(blocks)

    def _move_on(self, envs: Ints, goes_on: Mask, steps: Ints, columns: dict[Any, NDArray[Any]]) -> None:
        self._rows[envs], self._running[envs] = envs, goes_on
        self._starts[envs] = (self._starts[envs] + steps) * goes_on
        self._episodes[envs] += ~goes_on * self.sheet.n_envs
        if np.count_nonzero(goes_on):
            lasts = ((steps + 1).cumsum() - 1)[goes_on]
            for name, rows in columns.items():
                if name[0] not in STEP_PARTS:
                    self.sheet.columns[name].data[envs[goes_on]] = rows[lasts]


def _scores(infos: Infos, truncated: Mask) -> NDArray[np.float64] | None:
    if "game_over" not in infos or "score" not in infos:
        return None
    return np.where((infos["game_over"] | truncated) & infos.get("_score", True), infos["score"], np.nan)
