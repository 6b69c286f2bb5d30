"""`python -m benchmarks [SUITE ...]` runs the suites, or all of them, and rewrites their rows in the docs.

A suite is a module `benchmarks/bench_<name>.py` with a generator `rows()`.
"""

import importlib
import multiprocessing
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.timing import Row

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
SUITES = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
HEADER = "| work | ours | peer | peer's | ratio | goal |\n|---|--:|---|--:|--:|---|\n"


def figure(value: float, unit: str) -> str:
    scales = [(1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")] if unit == "s" else [(1, unit)]
    scale, name = next((pair for pair in scales if value >= pair[0]), scales[-1])
    return f"{float(f'{value / scale:.3g}'):,g} {name}"


def line(row: Row) -> str:
    goal = "" if row.goal is None else f"{row.goal:.2g}x, {'met' if row.ratio >= row.goal else '**missed**'}"
    ours, peer = figure(row.ours, row.unit), figure(row.peer, row.unit)
    return f"| {row.work} | {ours} | {row.peer_name} | {peer} | {float(f'{row.ratio:.3g}'):,g}x | {goal} |"


def run_suite(name: str) -> list[str]:
    lines = [f"| **{name.replace('_', ' ')}** | | | | | |"]
    for row in importlib.import_module(f"benchmarks.bench_{name}").rows():
        lines.append(line(row))
        print(lines[-1], flush=True)
    return lines


def main(chosen: list[str]) -> None:
    if not set(chosen) <= set(SUITES):
        sys.exit(f"the suites are {', '.join(SUITES)}")
    for name in chosen or SUITES:
        # A process a suite, so that one peer's threads and heap do not slow the next.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            lines = pool.submit(importlib.import_module("benchmarks.__main__").run_suite, name).result()
        write(lines)


def write(lines: list[str]) -> None:
    """Replace one suite's rows, from its heading to the next."""
    before, table, after = re.split(r"(?<=<!-- table -->\n)|(?=<!-- end -->)", PAGE.read_text("utf-8"))
    suites = {rows.partition("\n")[0]: rows for rows in re.split(r"(?m)^(?=\| \*\*)", table)[1:]}
    suites[lines[0]] = "\n".join(lines) + "\n"
    PAGE.write_text(before + HEADER + "".join(sorted(suites.values())) + after, "utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
