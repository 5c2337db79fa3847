"""What stencilc does apart from the peers: start-up, memory, layouts, scaling and other programs.

Rates that are compared come from runs that take turns, and each is the best of its runs.
"""

import math
from collections.abc import Iterator

import numpy as np

from ours import ROOT, run_in_turns, run_repeatedly, workload_text
from workloads import WORKLOADS

Line = list[str]
ROUNDS = 3
# The arrays that each workload needs: fields, components and second copies.
ARRAYS = {"jacobi2d": 2, "heat3d": 2, "box27": 2, "wave3d": 3, "hdiff": 3, "lbm19": 38}

TIMED = """run {{
  {prepare}
  let start = clock()
  repeat {steps} {{ {step} }}
  print "mcells_per_s {{{cells} * {steps} / (clock() - start) / 1e6}}"
}}
"""
# For each example: its size, the bytes that one step moves for a cell, and its inner loop.
EXAMPLES = {
    "cavity": (
        "-D n=2048",
        145,
        TIMED.format(
            prepare="solid = 1; solid[inner] = 0; f = w", steps=40, step="step()", cells="n**2"
        ),
    ),
    "acoustic_shot": (
        "-D n=6000",
        20,
        TIMED.format(
            prepare="velocity = c; damping = into_layer(x)**2; u = f32(random(1))",
            steps=40,
            step="advance(); u[x = mid, z = mid] += 1",
            cells="size**2",
        ),
    ),
    "poisson_cg": (
        "-D n=2048",
        80,
        TIMED.format(
            prepare="r[1] = source; p[1] = r[1]; var rr = sum(r[1]**2)",
            steps=20,
            step="advance(u[1], r[1], p[1], rr / sum(p[1] * A(p[1]))); let next = sum(r[1]**2);"
            " p[1] = r[1] + next / rr * p[1]; rr = next",
            cells="(2*n - 1)**2",
        ),
    ),
}
REDUCTION = "grid g [x: 8192, y: 8192]\nfield u: f64 on g\n" + TIMED.format(
    prepare="u = random(1) - 0.5; var total = 0.0",
    steps=10,
    step="total += sum(u)",
    cells="8192**2",
)


def best_rates(*cases: tuple[str, str, int]) -> list[float]:
    """Each case is a program, its options and its ranks. The schedules are the model's."""
    untuned = [
        (text, options if "--schedule" in options else f"--no-tune {options}", ranks)
        for text, options, ranks in cases
    ]
    return [max(run.rate for run in runs) for runs in run_in_turns(untuned, ROUNDS)]


def start_and_memory(threads: int) -> Iterator[Line]:
    for name, w in WORKLOADS.items():
        text = workload_text(name).replace("let start =", 'print "ready {clock()}"; let start =')
        runs = run_repeatedly(text, f"--threads {threads} -D steps=4", ROUNDS)
        cells = math.prod(extent + 2 * radius for extent, radius in zip(w.shape, w.radius))
        needed = ARRAYS[name] * cells * np.dtype(w.dtype).itemsize
        seconds = min(run.seconds_to_first_line for run in runs)
        yield [f"{name}: from source to first step", f"{seconds:.2f} s"]
        yield [f"{name}: peak memory over need", f"{max(r.peak_bytes for r in runs) / needed:.2f}"]


def layouts(threads: int) -> Iterator[Line]:
    heat, names = workload_text("heat3d"), ["order(left)", "tile(4, 4, 32)"]
    laid_out = heat.replace("on g", "on g layout(chosen)")
    texts = [heat, *(f"layout chosen = {name}\n{laid_out}" for name in names)]
    default, *rates = best_rates(*((text, f"--threads {threads}", 1) for text in texts))
    for name, rate in zip(names, rates):
        yield [f"heat3d in `{name}`, over the default layout", f"{rate / default:.2f}"]


def scaling(threads: int) -> Iterator[Line]:
    heat, options = workload_text("heat3d"), f"--threads {threads}"
    one, many = best_rates((heat, options, 1), (heat, "--threads 1", threads))
    yield [f"heat3d on {threads} ranks of 1 thread, over 1 rank of {threads}", f"{many / one:.2f}"]

    sizes = [f"{options} -D n={n}" for n in (297, 640)]
    small, large = best_rates(*((heat, size, 1) for size in sizes))
    yield ["heat3d at ten times the cells: time per cell", f"{small / large:.2f} times"]
    small, large = (run_repeatedly(heat, f"{size} -D steps=2", 1)[0].peak_bytes for size in sizes)
    yield ["heat3d at ten times the cells: memory", f"{large / small:.1f} times"]

    tiny = workload_text("jacobi2d").replace("constant(0)", "constant(1)")
    (rate,) = best_rates((tiny, f"{options} -D n=16 -D steps=1000000", 1))
    yield ["a step of jacobi2d on 16 x 16 cells", f"{16 * 16 / rate:.2f} µs"]


def other_programs(threads: int, copy: float, read: float) -> Iterator[Line]:
    """`copy` and `read` are bandwidths in GB/s."""
    for name, (size, cell_bytes, timed) in EXAMPLES.items():
        declarations = (ROOT / "examples" / f"{name}.stn").read_text().split("\nrun {")[0]
        case = f"{declarations}\n{timed}"
        options = f"--threads {threads} {size}"
        rate, plain = best_rates((case, options, 1), (case, f"{options} --schedule plain", 1))
        share = rate * cell_bytes / 1e3 / copy
        figures = (
            f"{rate:.0f} Mcells/s, {share:.0%} of the roofline, {rate / plain:.2f} times `plain`"
        )
        yield [f"{name} `{size}`", figures]
    (rate,) = best_rates((REDUCTION, f"--threads {threads}", 1))
    yield ["`sum` of an f64 field", f"{rate * 8 / 1e3 / read:.0%} of the read bandwidth"]
