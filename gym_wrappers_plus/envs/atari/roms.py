"""From a game's name, however it is written, to its ROM."""

import difflib
import re
from pathlib import Path

from ale_py import roms

from gym_wrappers_plus.envs.atari.games import GAMES


def find_game(name: str) -> str:
    """Return the entry of `GAMES` that is meant.

    >>> find_game("ms_pacman"), find_game("ALE/Pong-v5"), find_game("PongNoFrameskip-v4")
    ('MsPacman', 'Pong', 'Pong')
    """
    if not isinstance(name, str):
        raise TypeError(f"Atari needs game to be a name such as 'Pong', got {name!r}")
    games = {_letters(game): game for game in GAMES}
    letters = _letters(re.sub(r"^ALE/|(NoFrameskip)?-v\d$", "", name))
    if letters not in games:
        nearest = [games[match] for match in difflib.get_close_matches(letters, games, n=1)]
        hint = (
            f"did you mean {nearest[0]!r}?" if nearest else "the games are in gym_wrappers_plus.atari.GAMES"
        )
        raise ValueError(f"there is no Atari game {name!r}: {hint}")
    return games[letters]


def rom_path(game: str) -> Path:
    """Return the ROM that ale-py ships for an entry of `GAMES`."""
    rom_ids = {_letters(rom_id): rom_id for rom_id in roms.get_all_rom_ids()}
    return Path(str(roms.get_rom_path(rom_ids[_letters(game)])))


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
