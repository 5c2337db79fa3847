"""Time other stencil compilers on the benchmark workloads; prints one JSON line per peer.

Each peer runs in a process of its own with empty compiler caches. It offers a few
configurations, a short trial picks the fastest, and that one is timed (best of 3).
compile_seconds is that configuration's code generation and compilation, without
imports or tuning.
"""

import argparse
import importlib
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from solver import Solver
from workloads import WORKLOADS, Workload, checksum

PEERS = {
    "devito": ("peer_devito", "candidates"),
    "pystencils": ("peer_pystencils", "candidates"),
    "halide": ("peer_halide", "candidates"),
    "halide-fused": ("peer_halide", "fused_candidates"),
}
CHECK_SIZE, CHECK_STEPS = 80, 20
TOLERANCE = {np.float32: 5e-6, np.float64: 1e-12}
IN_WORKER = "YARDSTICK_WORKER"


def candidates(peer: str, w: Workload, threads: int) -> Iterator[Solver]:
    module, function = PEERS[peer]
    yield from getattr(importlib.import_module(module), function)(w, threads)


def timed(solver: Solver, steps: int) -> float:
    solver.reset()
    start = time.perf_counter()
    solver.run(steps)
    return time.perf_counter() - start


def measure(peer: str, w: Workload, threads: int, verbose: bool) -> None:
    cells = math.prod(w.shape) * w.steps / 1e6
    best, best_trial = None, math.inf
    for solver in candidates(peer, w, threads):
        trial = timed(solver, w.steps)
        if verbose:
            print(f"{w.name} {peer} [{solver}]: {cells / trial:.0f} Mcells/s", file=sys.stderr)
        if trial < best_trial:
            best, best_trial = solver, trial
    if best is None:
        print(f"{w.name} {peer}: skipped, see {PEERS[peer][0]}.py", file=sys.stderr)
        return
    seconds = min(timed(best, w.steps) for _ in range(3))
    report = {
        "workload": w.name,
        "peer": peer,
        "threads": threads,
        "size": w.size,
        "steps": w.steps,
        "seconds": round(seconds, 6),
        "mcells_per_s": round(cells / seconds, 1),
        "compile_seconds": round(best.compile_seconds, 3),
        "checksum": checksum(best.result()),
    }
    print(json.dumps(report))


def check(peer: str, w: Workload, threads: int) -> bool:
    """Compare every configuration of the peer with NumPy, cell by cell."""
    expected, passed = w.reference(), True
    for solver in candidates(peer, w, threads):
        timed(solver, w.steps)
        error = np.abs(solver.result() - expected).max()
        ok = bool(error <= TOLERANCE[w.dtype])
        print(f"{'ok' if ok else 'FAILED'} {w.name} {peer} [{solver}]: max error {error:.1e}")
        passed &= ok
    return passed


def spawn(command: list[str], threads: int) -> int:
    """Run a command with the thread count set and with empty caches."""
    with tempfile.TemporaryDirectory() as scratch:
        env = os.environ | {
            IN_WORKER: "1",
            "OMP_NUM_THREADS": str(threads),
            "OMP_PROC_BIND": "true",
            "HL_NUM_THREADS": str(threads),
            "OPENBLAS_NUM_THREADS": "1",
            "TMPDIR": scratch,
            "XDG_CACHE_HOME": scratch,
            "XDG_CONFIG_HOME": scratch,
        }
        return subprocess.run(command, env=env, check=False).returncode


def copy_bandwidth(threads: int) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        source, program = Path(__file__).with_name("copy.c"), f"{scratch}/copy"
        subprocess.run(
            ["gcc", "-O3", "-march=native", "-fopenmp", source, "-o", program], check=True
        )
        return spawn([program], threads)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", choices=[*WORKLOADS, "copy"])
    parser.add_argument("--peer", choices=PEERS, help="default: all")
    parser.add_argument("--threads", type=positive, default=2)
    parser.add_argument("--size", type=positive)
    parser.add_argument("--steps", type=positive)
    parser.add_argument("--check", action="store_true", help="compare with NumPy at a small size")
    parser.add_argument("--verbose", action="store_true", help="show the trials on stderr")
    args = parser.parse_args()
    if args.workload == "copy":
        return copy_bandwidth(args.threads)
    if not args.workload and not args.check:
        parser.error("name a workload or pass --check")

    if IN_WORKER not in os.environ:
        command = [sys.executable, __file__, *sys.argv[1:], "--peer"]
        peers = [args.peer] if args.peer else PEERS
        statuses = [spawn([*command, peer], args.threads) for peer in peers]
        return int(any(statuses))
    if args.check:
        chosen = [WORKLOADS[args.workload]] if args.workload else WORKLOADS.values()
        small = [w.resized(args.size or CHECK_SIZE, args.steps or CHECK_STEPS) for w in chosen]
        verdicts = [check(args.peer, w, args.threads) for w in small]
        return int(not all(verdicts))
    w = WORKLOADS[args.workload].resized(args.size, args.steps)
    measure(args.peer, w, args.threads, args.verbose)
    return 0


if __name__ == "__main__":
    sys.exit(main())
