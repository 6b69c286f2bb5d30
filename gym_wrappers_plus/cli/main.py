"""The entry point of `gwp`. It reports a user's mistake in one line, with no traceback."""

import sys

import gymnasium as gym
import typer

from gym_wrappers_plus.cli.check import check
from gym_wrappers_plus.cli.inspect import inspect
from gym_wrappers_plus.cli.list_ids import list_ids
from gym_wrappers_plus.cli.play import play
from gym_wrappers_plus.cli.rollout import rollout

app = typer.Typer(
    help="List, check, roll out and inspect the environments of gym_wrappers_plus.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("list")(list_ids)
for command in (check, rollout, inspect, play):
    app.command()(command)


def main() -> None:
    """Run the command line."""
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], standalone_mode=False))
    except typer.Abort:
        sys.exit(130)
    except (gym.error.Error, ImportError, OSError, TypeError, ValueError) as error:
        # `make` repeats a TypeError with all its keywords appended.
        _fail(str(error).partition(" was raised from the environment creator")[0], 1)
    except Exception as error:
        if not hasattr(error, "format_message"):  # Typer does not export the class of its usage errors
            raise
        _fail(error.format_message(), 2)


def _fail(message: str, status: int) -> None:
    print("gwp:", *message.split(), file=sys.stderr)
    sys.exit(status)
