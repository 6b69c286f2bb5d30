"""`gwp check`."""

from typing import Annotated

import gymnasium as gym
import typer

from gym_wrappers_plus.cli.make import make
from gym_wrappers_plus.cli.output import AsJson, show, with_progress
from gym_wrappers_plus.registry import specs


def check(
    ids: Annotated[list[str] | None, typer.Argument(metavar="ID", help="The IDs to check.")] = None,
    every: Annotated[bool, typer.Option("--all", help="Check every ID whose extra is installed.")] = False,
    as_json: AsJson = False,
) -> None:
    """Run the conformance test: both check_envs, the spec, replay, copies, make_vec, workers and rewinding."""
    if bool(ids) == every:
        raise ValueError("check needs either an ID or --all")
    from gym_wrappers_plus.integrations import conformance

    for id in ids or ():
        make(id, {}).close()  # a wrong ID is one mistake, not a failure of every check
    chosen = ids or [spec.id for spec in specs()]
    results, skipped = {}, {}
    for id in with_progress(chosen, "checking"):
        if every and (reason := _missing_extra(id)):
            skipped[id] = reason
        else:
            results[id] = conformance.failures(id)
    n_failed = sum(map(bool, results.values()))
    figures = {
        "checks": ", ".join(each.__name__ for each in conformance.CHECKS),
        "passed": len(results) - n_failed,
        "failed": n_failed,
        "failures": {f"{id} {name}": problem for id in results for name, problem in results[id].items()},
    }
    if skipped:
        figures["skipped"] = skipped
    show(figures, as_json)
    if n_failed:
        raise typer.Exit(1)


def _missing_extra(id: str) -> str | None:
    """Return the error of an ID that needs a package which is not installed."""
    try:
        make(id, {}).close()
    except (ModuleNotFoundError, gym.error.DependencyNotInstalled) as error:
        return str(error)
    except Exception:  # the checks will report it
        return None
    return None
