"""The module under which pickles from release 0.1.0 name `ScoreBuffer`."""

from gym_wrappers_plus.ranking.score_buffer import ScoreBuffer as ScoreBuffer
