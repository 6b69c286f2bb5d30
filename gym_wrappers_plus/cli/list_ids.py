"""`gwp list`."""

import fnmatch
import json
from typing import Annotated

import typer

from gym_wrappers_plus.cli.output import AsJson
from gym_wrappers_plus.registry import specs


def list_ids(
    pattern: Annotated[str, typer.Argument(help="A part of an ID, in any case; * and ? are wildcards.")] = "",
    as_json: AsJson = False,
) -> None:
    """List the IDs."""
    ids = [spec.id for spec in specs() if fnmatch.fnmatchcase(spec.id.lower(), f"*{pattern.lower()}*")]
    if not ids:
        raise ValueError(f"no ID matches {pattern!r}")
    print(json.dumps(ids) if as_json else "\n".join(ids))
