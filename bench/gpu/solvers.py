"""Counts what an iteration of each solver asks of a GPU. It needs the simulator, and measures no time."""

import argparse
import json
import os
import re
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

APPLICATIONS = Path(__file__).resolve().parents[1] / "applications"
SECTOR_BYTES = 32
WAITS = ("cuStreamSynchronize", "cuEventSynchronize", "cuCtxSynchronize")
# So many iterations give the runtime time to notice that its launches repeat.
LONG_RUN = 200


@dataclass(frozen=True)
class Solver:
    name: str
    count: str  # the param or constant that counts its iterations
    size: str  # the param that sizes its grid
    large: int
    tiny: int
    updates: int  # in an iteration on the large grid


SOLVERS = [
    Solver("nas_mg", "cycles", "depth", 6, 4, 64**3),
    Solver("shot", "steps", "n", 128, 16, 128**3),
    Solver("sphere", "samples", "n", 64, 6, 10 * 2 * 64**3),
    Solver("weno", "steps", "n", 60, 4, 3 * 60**3),
    Solver("cg", "iterations", "n", 128, 8, 128**3),
    Solver("advect", "steps", "n", 128, 8, 128**3),
]


def counts(solver: Solver, size: int, iterations: int) -> Counter[str]:
    """The calls of the driver by name, and the kernels' `launches` and `sectors`."""
    text = (APPLICATIONS / f"{solver.name}.stn").read_text()
    text = re.sub(rf"(?m)^const {solver.count}\b", f"param {solver.count}", text)
    with tempfile.TemporaryDirectory() as folder:
        source, calls, kernels = (Path(folder, name) for name in ("solver.stn", "calls", "kernels"))
        source.write_text(text)
        params = "-D", f"{solver.size}={size}", "-D", f"{solver.count}={iterations}"
        subprocess.run(
            [
                os.environ.get("STENCILC", "stencilc"),
                "run",
                source,
                "--device",
                "cuda",
                "--quiet",
                *params,
            ],
            env=os.environ | {"STENCILC_SIM_CALLS": str(calls), "STENCILC_SIM_STATS": str(kernels)},
            stdout=subprocess.DEVNULL,
            check=True,
        )
        found = Counter(calls.read_text().split())
        for kernel in map(json.loads, kernels.read_text().splitlines()):
            found["launches"] += kernel["launches"]
            found["sectors"] += kernel["sectors_loaded"] + kernel["sectors_stored"]
    return found


def row(solver: Solver) -> str:
    # What comes before and after the loop cancels out.
    iteration = counts(solver, solver.large, 3) - counts(solver, solver.large, 2)
    replays = counts(solver, solver.tiny, LONG_RUN)["cuGraphLaunch"] > 0
    cells = [
        solver.name,
        f"`{solver.size}={solver.large}`",
        f"{iteration['sectors'] * SECTOR_BYTES / solver.updates:.1f}",
        str(iteration["launches"]),
        str(sum(iteration[call] for call in WAITS)),
        "yes" if replays else "no",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="SOLVER", help="by default, all")
    names = parser.parse_args().names
    if unknown := set(names) - {solver.name for solver in SOLVERS}:
        parser.error(f"there is no solver {min(unknown)}")
    print("| solver | size | bytes for a cell update | launches | waits | replays as a graph |")
    print("| --- | --- | ---: | ---: | ---: | --- |")
    for solver in SOLVERS:
        if not names or solver.name in names:
            print(row(solver), flush=True)


if __name__ == "__main__":
    main()
