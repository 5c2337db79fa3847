"""Build and time the peer of an application; prints one JSON line.

The rate is the best of 3 runs, without compiling, tuning and set-up. With each of `defines` after
a -D, the .stn program does the same work, and its checksum lies within the relative `tolerance`.
"""

import argparse
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from timing import REPEATS

HERE = Path(__file__).resolve().parent
FLAGS = ("-O3", "-march=native", "-ffast-math", "-fopenmp")
NPB_CYCLES = 4
NPB_OPERATIONS_PER_CELL = 58  # what its Mop/s counts for a cycle

Sizes = dict[str, int]


@dataclass(frozen=True, order=True)
class Result:
    mcells_per_s: float
    checksum: float


@dataclass(frozen=True)
class Scratch:
    """An empty folder in which commands run with empty caches and bound threads."""

    folder: Path
    threads: int
    npb: Path | None

    def output(self, *command: str | Path) -> str:
        env = os.environ | {
            "OMP_NUM_THREADS": str(self.threads),
            "OMP_PLACES": "cores",
            "OMP_PROC_BIND": "true",
            "OPENBLAS_NUM_THREADS": "1",
            "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",  # every peer gets huge pages
            "TMPDIR": str(self.folder),
            "XDG_CACHE_HOME": str(self.folder),
            "XDG_CONFIG_HOME": str(self.folder),
        }
        return subprocess.check_output(command, cwd=self.folder, env=env, text=True)


def defines(sizes: Sizes) -> list[str]:
    return [f"{name}={value}" for name, value in sizes.items()]


def parse(output: str) -> list[Result]:
    lines = re.findall(r"^mcells_per_s (\S+) checksum (\S+)$", output, re.MULTILINE)
    return [Result(float(rate), float(checksum)) for rate, checksum in lines]


def run_python(name: str, sizes: Sizes, scratch: Scratch) -> list[Result]:
    return parse(scratch.output(sys.executable, HERE / f"peer_{name}.py", *defines(sizes)))


def run_c(name: str, sizes: Sizes, scratch: Scratch) -> list[Result]:
    macros = (f"-D{define.upper()}" for define in defines(sizes))
    scratch.output("gcc", *FLAGS, *macros, HERE / f"{name}.c", "-o", name, "-lm")
    return parse("".join(scratch.output(f"./{name}") for _ in range(REPEATS)))


def run_npb(name: str, sizes: Sizes, scratch: Scratch) -> list[Result]:
    if scratch.npb is None or not (scratch.npb / "MG/mg.cpp").is_file():
        sys.exit("error: --npb must name the folder of NPB-CPP that holds MG/mg.cpp and common/")
    sources = [scratch.npb / "MG/mg.cpp", *sorted(scratch.npb.glob("common/*.cpp"))]
    scratch.output("g++", "-std=c++14", *FLAGS, *sources, "-o", name)
    depth, n = sizes["depth"], 2 ** sizes["depth"]
    no_debugging = " 0" * 8
    (scratch.folder / "mg.input").write_text(
        f"{depth}\n{n} {n} {n}\n{NPB_CYCLES}\n{no_debugging}\n"
    )

    def once() -> Result:
        output = scratch.output(f"./{name}")
        found = re.search(
            r"SUCCESSFUL\s+L2 Norm is +(\S+).*Mop/s total += +(\S+)", output, re.DOTALL
        )
        if not found:
            sys.exit(f"NPB MG did not verify:\n{output}")
        return Result(round(float(found[2]) / NPB_OPERATIONS_PER_CELL, 2), float(found[1]))

    return [once() for _ in range(REPEATS)]


@dataclass(frozen=True)
class Workload:
    peer: str
    run: Callable[[str, Sizes, Scratch], list[Result]]
    tolerance: float
    full: Sizes  # the defaults of the .stn program
    small: Sizes


WORKLOADS = {
    "nas_mg": Workload("npb-cpp", run_npb, 1e-8, {"depth": 8}, {"depth": 5}),
    "shot": Workload("devito", run_python, 1e-4, {"n": 256, "steps": 150}, {"n": 40, "steps": 100}),
    "sphere": Workload(
        "lbmpy", run_python, 1e-9, {"n": 96, "samples": 15}, {"n": 16, "samples": 6}
    ),
    "weno": Workload("c", run_c, 1e-9, {"n": 128, "steps": 6}, {"n": 20, "steps": 3}),
    "cg": Workload("c", run_c, 1e-9, {"n": 256, "iterations": 50}, {"n": 30, "iterations": 20}),
    "advect": Workload("c", run_c, 1e-5, {"n": 256, "steps": 64}, {"n": 40, "steps": 20}),
    "fwi": Workload(
        "devito",
        run_python,
        1e-3,
        {"nx": 1024, "nz": 512, "steps": 800},
        {"nx": 64, "nz": 48, "steps": 200},
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--small", action="store_true", help="a size for comparing checksums")
    parser.add_argument("--npb", type=lambda text: Path(text).resolve(), metavar="FOLDER")
    args = parser.parse_args()
    if args.threads < 1:
        parser.error("--threads must be at least 1")

    workload = WORKLOADS[args.workload]
    sizes = workload.small if args.small else workload.full
    with tempfile.TemporaryDirectory() as folder:
        best = max(
            workload.run(args.workload, sizes, Scratch(Path(folder), args.threads, args.npb))
        )
    report = {
        "workload": args.workload,
        "peer": workload.peer,
        "mcells_per_s": best.mcells_per_s,
        "checksum": best.checksum,
        "tolerance": workload.tolerance,
        "peak_bytes": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024,
        "defines": defines(sizes) if args.small else [],
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main()
