"""Turn-based OpenSpiel games against an opponent. Needs the `openspiel` extra."""

from gym_wrappers_plus.envs.openspiel.env import OpenSpielEnv

__all__ = ["OpenSpielEnv"]
