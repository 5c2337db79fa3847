"""Estimates each workload's rate on an H100 from its machine code. It needs no GPU, and measures nothing."""

import argparse
import os
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cases import CASES, Case
from sass_report import DRAM_LATENCY, Geometry, assemble, bounds, replay, run

PROGRAMS = Path(__file__).resolve().parents[1] / "programs"


@dataclass(frozen=True)
class Estimate:
    """Rates are in billions of cell updates per second."""

    schedule: str
    registers: int
    warps: int
    useful_work: float
    memory_bound: float
    replay: float


def estimates(case: Case, stencilc: str, architecture: str) -> Iterator[Estimate]:
    """For each stream that the tuner would try, the model's choice first."""
    with tempfile.TemporaryDirectory() as folder:
        source, ptx = PROGRAMS / f"{case.name}.stn", Path(folder, f"{case.name}.ptx")
        params = "-D", f"n={case.size}", "-D", f"steps={case.steps}"
        output = "--arch", architecture, "--emit", "ptx,ir", "-o", folder
        run(stencilc, "build", str(source), *params, *output)
        ir = ptx.with_suffix(".ir").read_text()
        for schedule, name in re.findall(r"candidate (\S*stream\S*): (\w+)", ir):
            kernel = assemble(ptx, ir, name)
            geometry = Geometry.of(ir, name, kernel.threads)
            yield Estimate(
                schedule,
                kernel.registers,
                kernel.blocks * kernel.threads // 32,
                geometry.inner * geometry.warm,
                geometry.rate(bounds(kernel, geometry)["dram"]),
                geometry.rate(replay(kernel, geometry, DRAM_LATENCY, "encoded")),
            )


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/gpu/estimate", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(CASES)}; default: all")
    parser.add_argument("--all", action="store_true", help="also the tuner's other candidates")
    parser.add_argument("--arch", default="sm_90", help="whose kernels to replay on the H100")
    args = parser.parse_args()
    if unknown := [name for name in args.workloads if name not in CASES]:
        parser.error(f"there is no workload {unknown[0]}")
    print("| workload | schedule | registers | warps | useful work | memory bound | replay |")
    print("| --- | --- | ---: | ---: | ---: | ---: | ---: |")
    for name in args.workloads or CASES:
        for one in estimates(CASES[name], os.environ["STENCILC"], args.arch):
            shape = f"{one.registers} | {one.warps} | {one.useful_work:.0%}"
            rates = f"{one.memory_bound:.1f} | {one.replay:.1f}"
            print(f"| {name} | `{one.schedule}` | {shape} | {rates} |", flush=True)
            if not args.all:
                break


if __name__ == "__main__":
    main()
