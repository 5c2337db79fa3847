"""What calls from Python cost. bench/python starts this; the two sides of a ratio take turns."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pystencils

import stencilc

PROGRAMS = Path(__file__).resolve().parent / "programs"
THREADS = 2
ROUNDS = 15

Rows = Iterator[tuple[str, str]]


def small_call() -> Rows:
    with stencilc.load(PROGRAMS / "jacobi2d.stn", n=16).start("cpu") as sim:
        sim.step()
        seconds = min(
            timeit.repeat("sim.step()", globals={"sim": sim}, number=20_000, repeat=ROUNDS)
        )
    yield "a call of jacobi2d's step on 16 x 16 cells", f"{seconds / 20_000 * 1e6:.2f} µs"


def printed(*command: str | Path) -> list[str]:
    return subprocess.check_output(command, text=True).split()


def whole_run() -> Rows:
    program, steps = PROGRAMS / "heat3d.stn", 60
    script = f"""import stencilc
sim = stencilc.load({str(program)!r}, steps={steps}).start("cpu", {THREADS}, tune=False)
sim.run()"""
    command = [os.environ["STENCILC"], "run", str(program), "-D", f"steps={steps}", "--quiet"]
    command += ["--device", "cpu", "--threads", str(THREADS), "--no-tune"]
    ratios = []
    for _ in range(ROUNDS):
        module, alone = printed(sys.executable, "-c", script), printed(*command)
        if module[3] != alone[3]:
            sys.exit("error: the checksums differ")
        ratios.append(float(module[1]) / float(alone[1]))
    yield "heat3d's rate, over the command's", f"{statistics.median(ratios):.2f}"


def seconds_of(work: Callable[[], Any]) -> float:
    # The other side's threads spin for a while after their work.
    time.sleep(0.05)
    return min(timeit.repeat(work, number=1, repeat=5))


def bound_step(shape: tuple[int, ...]) -> Rows:
    axes = "xyz"[: len(shape)]
    extents = ", ".join(f"{axis}: {cells}" for axis, cells in zip(axes, shape, strict=True))
    inner = ", ".join(f"{axis} in 1..len({axis})-1" for axis in axes)
    program = stencilc.parse(f"""
        grid g [{extents}]; field a, b: f64 on g
        stencil step {{ b[{inner}] = 0.125 * sum(a[i-1] + a[i+1] for i in [{", ".join(axes)}]) }}""")
    a, b, theirs = np.random.default_rng(0).random(shape), np.zeros(shape), np.zeros(shape)
    own, bound = program.start("cpu", THREADS), program.start("cpu", THREADS)
    own["a"] = a
    bound.bind("a", a)
    bound.bind("b", b)

    source, target = pystencils.fields("source, target", source=a, target=b)
    total = sum(source.neighbor(axis, side) for axis in range(len(shape)) for side in (-1, 1))
    assignment = pystencils.Assignment(target.center, 0.125 * total)
    peer = pystencils.create_kernel(assignment, cpu_openmp=THREADS).compile()
    peer(source=a, target=theirs)
    bound.step()
    np.testing.assert_allclose(b, theirs, rtol=1e-14)

    sides = [bound.step, own.step, lambda: peer(source=a, target=b)]
    rounds = [[seconds_of(side) for side in sides] for _ in range(ROUNDS)]
    ratios = [statistics.median(times[0] / times[other] for times in rounds) for other in (1, 2)]
    size = " x ".join(map(str, shape))
    name = f"a step on bound arrays of {size}: time over own fields', and over pystencils'"
    yield name, f"{ratios[0]:.2f}, {ratios[1]:.2f}"


def starts() -> Rows:
    for name, size in ("heat3d", 32), ("lbm19", 16):
        script = f"""import time, stencilc
begun = time.perf_counter()
stencilc.load({str(PROGRAMS / f"{name}.stn")!r}, n={size}).start("cpu").step()
print(time.perf_counter() - begun)"""
        times = [float(printed(sys.executable, "-c", script)[0]) * 1e3 for _ in range(ROUNDS)]
        cached = statistics.median(times[1:])
        yield (
            f"{name} from `load` to the end of a step: first, and cached",
            f"{times[0]:.0f} ms, {cached:.0f} ms",
        )


def main() -> None:
    with tempfile.TemporaryDirectory() as caches:
        os.environ["XDG_CACHE_HOME"] = caches
        print("| from Python | measured |\n| --- | ---: |")
        steps = map(bound_step, [(300, 300), (4000, 4000), (250, 250, 250), (256, 256, 256)])
        for rows in small_call(), whole_run(), *steps, starts():
            for name, figure in rows:
                print(f"| {name} | {figure} |", flush=True)


if __name__ == "__main__":
    main()
