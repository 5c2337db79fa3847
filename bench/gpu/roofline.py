"""Time stencilc on GPU 0 beside hand-written CUDA and JAX, and print a Markdown table.

The table is printed only if all checksums agree. JAX takes part if this Python has it with
support for the GPU. The variable STENCILC may name the binary to time.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import handwritten
from cases import CASES, REPEATS, Case, Result
from libcuda import DriverError, Gpu

HERE = Path(__file__).resolve().parent
OURS, CUDA, JAX = "stencilc", "CUDA by hand", "JAX"
CHECK_SIZE, CHECK_STEPS = 19, 3
# Untimed runs, ten times as long as the timed ones, in which the tuner settles.
TUNING_RUNS = 4

# A peer that was skipped has None.
Row = dict[str, Result | None]


def output_of(command: list[str]) -> str:
    process = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if process.returncode != 0:
        sys.exit(f"error: exit status {process.returncode} from {' '.join(command)}")
    return process.stdout


def run_ours(case: Case) -> tuple[float, float]:
    """The rate and the checksum that the program prints."""
    binary = os.environ.get("STENCILC", str(HERE.parents[1] / "bin" / "stencilc"))
    program = HERE.parent / "programs" / f"{case.name}.stn"
    options = f"--device cuda --quiet -D n={case.size} -D steps={case.steps}"
    printed = output_of([binary, "run", str(program), *options.split()])
    match = re.search(r"mcells_per_s (\S+) checksum (\S+)", printed)
    if not match:
        sys.exit(f"error: {program} printed no rate and checksum, but {printed!r}")
    return float(match[1]), float(match[2])


def measure_ours(case: Case, timed: bool) -> Result:
    if not timed:
        return Result(None, run_ours(case)[1])
    for _ in range(TUNING_RUNS):
        run_ours(replace(case, steps=10 * case.steps))
    rates, checksums = zip(*(run_ours(case) for _ in range(REPEATS)))
    if len(set(checksums)) != 1:
        sys.exit(f"error: {case.name}: the checksum of {OURS} changes between runs: {checksums}")
    return Result(max(rates), checksums[0])


def measure_jax(case: Case, timed: bool) -> Result | None:
    if not find_spec("jax"):
        return None
    arguments = f"{case.name} {case.size} {case.steps} {'timed' if timed else 'untimed'}"
    printed = output_of([sys.executable, str(HERE / "jitted.py"), *arguments.split()])
    report = json.loads(printed.splitlines()[-1])
    return Result(**report) if report else None


def measure(gpu: Gpu, case: Case, timed: bool) -> Row:
    print(f"{case.name}...", file=sys.stderr)
    ours = measure_ours(case, timed)
    peers = {CUDA: handwritten.measure(gpu, case, timed), JAX: measure_jax(case, timed)}
    for name, peer in peers.items():
        if peer and not case.checksums_agree(ours.checksum, peer.checksum):
            sys.exit(
                f"error: {case.name}: the checksum is {ours.checksum:.9e} from {OURS}"
                f" but {peer.checksum:.9e} from {name}"
            )
    return {OURS: ours, **peers}


def markdown(heading: list[str], rows: list[list[str]]) -> str:
    lines = [heading, ["---", *["---:"] * (len(heading) - 1)], *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def table_of_checksums(rows: dict[Case, Row]) -> str:
    lines = [
        [case.name, *(f"{result.checksum:.9e}" if result else "skipped" for result in row.values())]
        for case, row in rows.items()
    ]
    return markdown(["workload", OURS, CUDA, JAX], lines)


def table_of_rates(rows: dict[Case, Row], bandwidth: float) -> str:
    def line(case: Case, row: Row) -> list[str]:
        ours, *peers = rates = [
            result.rate if result and result.rate else 0 for result in row.values()
        ]
        roofline = case.roofline(bandwidth)
        shown = [f"{rate:.0f} ({rate / roofline:.0%})" if rate else "skipped" for rate in rates]
        shape = " x ".join(map(str, case.shape))
        return [case.name, shape, f"{roofline:.0f}", *shown, f"{ours / max(peers):.2f}"]

    heading = ["workload", "cells", "roofline", OURS, CUDA, JAX, f"{OURS} / best peer"]
    return markdown(heading, [line(case, row) for case, row in rows.items()])


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/gpu/run", description=__doc__)
    names = ", ".join(CASES)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"default: {names}")
    parser.add_argument("--size", type=positive, help="cells along each axis")
    parser.add_argument("--steps", type=positive)
    parser.add_argument("--check", action="store_true", help="only compare checksums, when small")
    parser.add_argument("--ptx", type=Path, default=HERE / "kernels.ptx", help=argparse.SUPPRESS)
    args = parser.parse_intermixed_args()
    for name in args.workloads:
        if name not in CASES:
            parser.error(f"no workload is called {name}; choose from {names}")
    if args.check:
        args.size, args.steps = args.size or CHECK_SIZE, args.steps or CHECK_STEPS
    return args


def main() -> None:
    args = parse_arguments()
    chosen = [CASES[name] for name in args.workloads or CASES]
    cases = [replace(c, size=args.size or c.size, steps=args.steps or c.steps) for c in chosen]
    gpu = Gpu(args.ptx.read_text())
    if not args.check and not gpu.keeps_time():
        sys.exit(f"error: {gpu.name} is a simulator and has no rates; --check runs on it")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        rows = {case: measure(gpu, case, not args.check) for case in cases}
    if args.check:
        print(f"The checksums agree on {gpu.name}.\n\n{table_of_checksums(rows)}")
    else:
        bandwidth = handwritten.copy_bandwidth(gpu)
        print(f"{gpu.name}. Copy bandwidth, read plus written: {bandwidth / 1e9:.0f} GB/s.")
        print(f"Millions of cell updates per second and share of the roofline, best of {REPEATS}.")
        print(f"\n{table_of_rates(rows, bandwidth)}")
    if any(row[JAX] is None for row in rows.values()):
        print(f"\nJAX was skipped: {sys.executable} lacks it, or its support for the GPU.")


if __name__ == "__main__":
    try:
        main()
    except (DriverError, OSError) as error:
        sys.exit(f"error: {error}")
