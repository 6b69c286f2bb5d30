"""The checked keywords of `EpisodeMemory.sample_unrolls`."""

from typing import NamedTuple

from gym_wrappers_plus.core.checks import check_bool, check_choice, check_float, check_int
from gym_wrappers_plus.experience.storage import UNLIMITED

OWNER = "EpisodeMemory"
TARGETS = "n_step", "lambda", "search", "mixed", "max", "return", None
MAX_COUNT = 2**40  # of steps, in any argument


class Reach(NamedTuple):
    """How many observations a batch reads on each side of a chosen step."""

    ahead: int
    behind: int


class UnrollOptions:
    """What the windows of a batch hold. `sample_unrolls` describes the arguments, and has their defaults."""

    def __init__(
        self,
        unroll: int,
        target: str | None,
        values: str,
        n_step: int,
        discount: float,
        lam: float,
        n_stack: int,
        burn_in: int,
        shorten_by_age: bool,
        bootstrap: bool,
        age_scale: int,
        fresh_steps: int,
    ) -> None:
        self.target = target if target in TARGETS else check_choice(OWNER, "target", target, TARGETS)
        self.values, self.age_scale = values, age_scale
        self.width = check_int(OWNER, "unroll", unroll, 0, MAX_COUNT) + 1  # the positions of a window
        self.n_step = check_int(OWNER, "n_step", n_step, 1, MAX_COUNT)
        self.discount = check_float(OWNER, "discount", discount, -1, 1)
        self.lam = check_float(OWNER, "lam", lam, 0, 1)
        self.n_stack = check_int(OWNER, "n_stack", n_stack, 1, MAX_COUNT)
        self.burn_in = check_int(OWNER, "burn_in", burn_in, 0, MAX_COUNT)
        self.shorten_by_age = check_bool(OWNER, "shorten_by_age", shorten_by_age)
        self.bootstrap = check_bool(OWNER, "bootstrap", bootstrap)
        self.fresh_steps = check_int(OWNER, "fresh_steps", fresh_steps, 0, MAX_COUNT)

        looks_ahead = self.bootstrap or target not in ("search", None)
        ahead = UNLIMITED if target == "return" else self.width - 1 + self.n_step * looks_ahead
        self.reach = Reach(ahead, self.n_stack - 1)
        self.n_observations = (self.width + self.burn_in) * self.n_stack  # in one window
