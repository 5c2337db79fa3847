"""Time stencilc and its peers back to back on the CPU, and print Markdown tables.

Rates are millions of cell updates per second. stencilc runs once with an empty tuning cache, twice
more, and then like each peer counts with the best of 3 runs. Nothing is printed unless all
checksums agree. The variable STENCILC may name a binary to time in place of a new build.
"""

import argparse
import json
import math
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import applications
import gradient
import plot
import properties
from ours import markdown, run_repeatedly, workload_text
from peers import PEERS, TOLERANCE, positive
from workloads import WORKLOADS, Workload

HERE = Path(__file__).resolve().parent
OURS, COLD = "stencilc", "cold"
WARMING_RUNS, RUNS = 3, 3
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


def peer_reports(arguments: str) -> list[dict[str, Any]]:
    printed = output_of([sys.executable, str(HERE / "peers.py"), *arguments.split()])
    return [json.loads(line) for line in printed.splitlines() if line.startswith("{")]


def measure(w: Workload, threads: int) -> Row:
    """A peer that cannot express the workload is left out of the row."""
    print(f"{w.name}: {OURS}", file=sys.stderr)
    options = f"--threads {threads} -D n={w.size} -D steps={w.steps}"
    finished = run_repeatedly(workload_text(w.name), options, WARMING_RUNS + RUNS)
    runs = [Result(run.rate, run.number("checksum")) for run in finished]
    if len({run.checksum for run in runs}) != 1:
        sys.exit(f"error: {w.name}: the checksum of {OURS} changes between runs: {runs}")
    row = {COLD: runs[0], OURS: max(runs[WARMING_RUNS:], key=lambda run: run.rate)}
    for peer in PEERS:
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


def best_peer(row: Row) -> float:
    return max(row[peer].rate for peer in PEERS if peer in row)


def table(rows: dict[str, Row]) -> str:
    def ratios(row: Row) -> list[float]:
        return [row[ours].rate / best_peer(row) for ours in (OURS, COLD)]

    timed = [OURS, COLD, *PEERS]
    lines = [
        [
            name,
            *(f"{row[column].rate:.0f}" if column in row else "-" for column in timed),
            *(f"{ratio:.2f}" for ratio in ratios(row)),
        ]
        for name, row in rows.items()
    ]
    means = [f"{geometric_mean(column):.2f}" for column in zip(*map(ratios, rows.values()))]
    lines.append(["geometric mean", *[""] * len(timed), *means])
    return markdown(["workload", *timed, f"{OURS} / best peer", f"{COLD} / best peer"], lines)


def bandwidths(threads: int) -> dict[str, float]:
    return {copy["stores"]: copy["gb_per_s"] for copy in peer_reports(f"copy --threads {threads}")}


def property_table(threads: int) -> str:
    lines = [
        *properties.start_and_memory(threads),
        *properties.layouts(threads),
        *properties.scaling(threads),
    ]
    measured = bandwidths(threads)
    lines += properties.other_programs(threads, measured["non-temporal"], measured["none"])
    return markdown(["property", "measured"], lines)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    names = ", ".join([*WORKLOADS, *applications.SOLVERS])
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"default: {names}")
    parser.add_argument("--threads", type=positive, default=2, help="default: 2")
    parser.add_argument(
        "--only", choices=["peers", "solvers", "gradient", "properties"], help="default: all tables"
    )
    parser.add_argument("--npb", type=Path, metavar="FOLDER", help="NPB-CPP's source, for nas_mg")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the roofline")
    parser.add_argument("--size", type=positive, help="cells along each axis of a kernel")
    parser.add_argument("--steps", type=positive)
    args = parser.parse_intermixed_args()
    for name in args.workloads:
        if name not in [*WORKLOADS, *applications.SOLVERS]:
            parser.error(f"no workload is called {name}; choose from {names}")
    return args


def main() -> None:
    args = parse_arguments()
    measured = bandwidths(args.threads)
    chosen = [WORKLOADS[name] for name in args.workloads or WORKLOADS if name in WORKLOADS]
    solvers = [
        name for name in applications.SOLVERS if name in args.workloads or not args.workloads
    ]
    if args.only in (None, "peers") and chosen:
        rows = {w.name: measure(w.resized(args.size, args.steps), args.threads) for w in chosen}
        print(f"{table(rows)}\n", flush=True)
        if args.plot:
            rates = {name: (row[OURS].rate, best_peer(row)) for name, row in rows.items()}
            plot.draw(rates, measured["non-temporal"], args.plot)
    if args.only in (None, "solvers") and solvers:
        print(f"{applications.table(solvers, args.threads, args.npb)}\n", flush=True)
        if not args.workloads:
            print(f"{applications.variants(args.threads)}\n", flush=True)
    if args.only == "gradient" or not (args.only or args.workloads):
        print(f"{gradient.table(args.threads)}\n", flush=True)
    if args.only == "properties" or not (args.only or args.workloads):
        print(f"{property_table(args.threads)}\n")
    cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    copies = ", ".join(f"{rate} with stores {stores}" for stores, rate in measured.items())
    print(f"CPU: {cpu}. Threads: {args.threads}. Bandwidth in GB/s: {copies}.")


if __name__ == "__main__":
    main()
