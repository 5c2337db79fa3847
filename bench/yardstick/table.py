"""Time stencilc and its peers back to back on the CPU, and print a Markdown table.

Rates are millions of cell updates per second, the best of 3 runs. The table is printed only
if all checksums agree. The variable STENCILC may name a binary to time in place of a new build.
"""

import argparse
import json
import math
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from peers import PEERS, TOLERANCE, positive
from workloads import WORKLOADS, Workload

HERE = Path(__file__).resolve().parent
OURS, FUSED = "stencilc", "halide-fused"
RIVALS = [peer for peer in PEERS if peer != FUSED]
RUNS = 3
PRINTED_PRECISION = 1e-9  # the programs print ten digits of their checksum


@dataclass(frozen=True)
class Result:
    rate: float
    checksum: float


Row = dict[str, Result]


def output_of(command: list[str]) -> str:
    process = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if process.returncode != 0:
        sys.exit(f"error: exit status {process.returncode} from {' '.join(command)}")
    return process.stdout


def run_ours(w: Workload, threads: int) -> Result:
    program = HERE.parent / "programs" / f"{w.name}.stn"
    options = f"--device cpu --threads {threads} --quiet -D n={w.size} -D steps={w.steps}"
    printed = output_of([os.environ["STENCILC"], "run", str(program), *options.split()])
    match = re.search(r"mcells_per_s (\S+) checksum (\S+)", printed)
    if not match:
        sys.exit(f"error: {program} printed no rate and checksum, but {printed!r}")
    return Result(float(match[1]), float(match[2]))


def peer_reports(arguments: str) -> list[dict[str, Any]]:
    printed = output_of([sys.executable, str(HERE / "peers.py"), *arguments.split()])
    return [json.loads(line) for line in printed.splitlines() if line.startswith("{")]


def measure(w: Workload, peers: list[str], threads: int) -> Row:
    """A peer that cannot express the workload is left out of the row."""
    print(f"{w.name}: {OURS}", file=sys.stderr)
    runs = [run_ours(w, threads) for _ in range(RUNS)]
    if len({run.checksum for run in runs}) != 1:
        sys.exit(f"error: {w.name}: the checksum of {OURS} changes between runs: {runs}")
    row = {OURS: max(runs, key=lambda run: run.rate)}
    for peer in peers:
        print(f"{w.name}: {peer}", file=sys.stderr)
        options = f"--peer {peer} --threads {threads} --size {w.size} --steps {w.steps}"
        for report in peer_reports(f"{w.name} {options}"):
            row[peer] = Result(report["mcells_per_s"], report["checksum"])
            if not checksums_agree(w, row[OURS].checksum, row[peer].checksum):
                sys.exit(
                    f"error: {w.name}: the checksum is {row[OURS].checksum:.9e} from {OURS}"
                    f" but {row[peer].checksum:.9e} from {peer}"
                )
    return row


def checksums_agree(w: Workload, first: float, second: float) -> bool:
    """Fields that agree cell by cell to a tolerance have root mean squares that do too."""
    first_rms, second_rms = (math.sqrt(total / math.prod(w.shape)) for total in (first, second))
    return math.isclose(
        first_rms, second_rms, rel_tol=PRINTED_PRECISION, abs_tol=TOLERANCE[w.dtype]
    )


def ratio_to_best_rival(row: Row) -> float:
    return row[OURS].rate / max(row[peer].rate for peer in RIVALS if peer in row)


def table(rows: dict[str, Row], aside: list[str]) -> str:
    """The peers in `aside` are shown last and take no part in the ratio."""

    def rates(row: Row, names: list[str]) -> list[str]:
        return [f"{row[name].rate:.0f}" if name in row else "-" for name in names]

    compared = [OURS, *RIVALS]
    ratios = {name: ratio_to_best_rival(row) for name, row in rows.items()}
    mean = geometric_mean(ratios.values())
    lines = [
        ["workload", *compared, f"{OURS} / best peer", *aside],
        ["---", *["---:"] * (len(compared) + 1 + len(aside))],
        *(
            [name, *rates(row, compared), f"{ratios[name]:.2f}", *rates(row, aside)]
            for name, row in rows.items()
        ),
        ["geometric mean", *[""] * len(compared), f"{mean:.2f}", *[""] * len(aside)],
    ]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def machine(threads: int) -> str:
    cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    copies = peer_reports(f"copy --threads {threads}")
    bandwidths = ", ".join(f"{copy['gb_per_s']} {copy['stores']}" for copy in copies)
    return f"CPU: {cpu}. Threads: {threads}. Copy bandwidth in GB/s: {bandwidths}."


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    names = ", ".join(WORKLOADS)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"default: {names}")
    parser.add_argument("--threads", type=positive, default=2, help="default: 2")
    parser.add_argument("--fused", action="store_true", help="add Halide with fused time steps")
    parser.add_argument("--size", type=positive, help="cells along each axis")
    parser.add_argument("--steps", type=positive)
    args = parser.parse_intermixed_args()
    for name in args.workloads:
        if name not in WORKLOADS:
            parser.error(f"no workload is called {name}; choose from {names}")
    return args


def main() -> None:
    args = parse_arguments()
    aside = [FUSED] if args.fused else []
    rows = {
        name: measure(WORKLOADS[name].resized(args.size, args.steps), RIVALS + aside, args.threads)
        for name in args.workloads or WORKLOADS
    }
    print(f"Millions of cell updates per second, best of {RUNS}.\n\n{table(rows, aside)}\n")
    print(machine(args.threads))


if __name__ == "__main__":
    main()
