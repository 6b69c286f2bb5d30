import gymnasium as gym
import numpy as np
import pytest

from gym_wrappers_plus.integrations import conformance
from gym_wrappers_plus.registry import specs
from tests.helpers import Scripted

# `gwp check --all` takes every game.
ATARI = ("PomdpRam-Pong-v0", "DeepMind-Breakout-v0", "Flicker-Freeway-v0")
IDS = [spec.id for spec in specs() if spec.id in ATARI or ".atari." not in spec.entry_point]


@pytest.mark.parametrize("check", conformance.CHECKS, ids=lambda check: check.__name__)
@pytest.mark.parametrize("id", IDS)
def test_every_id_conforms(id, check):
    check(id)


class Unseeded(Scripted):
    def observe(self):
        return np.random.default_rng().uniform(-1, 1, 3).astype(np.float32)


def test_an_env_that_ignores_its_seed_fails(monkeypatch):
    monkeypatch.setitem(
        gym.registry, "Unseeded-v0", gym.envs.registration.EnvSpec("Unseeded-v0", f"{__name__}:Unseeded")
    )
    for check in (
        conformance.gymnasium_checker,
        conformance.spec_round_trip,
        conformance.replay,
        conformance.copies,
        conformance.vector_env,
    ):
        with pytest.raises(AssertionError):
            check("Unseeded-v0")
