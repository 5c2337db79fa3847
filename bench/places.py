"""How the time and memory of places grow with ten times the cells, points or particles."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
REPEATS = 3

# Each has a size `n`, and the smaller of its two values.
CASES = {
    "cells, advected": (
        4_000_000,
        """grid g [x: n // 1000, y: 1000] periodic(x, y); field q, w: f32 on g
        proc start { w = 3 * sin(x / 50) + y / 500; q = w }
        proc step { q = q[x ~ x - w, y ~ y + w] }""",
    ),
    "cells, summed along each axis": (
        4_000_000,
        """grid g [x: n // 1000, y: 1000]; field q: f32 on g
        field rows: f64 on g[x]; field columns: f64 on g[y]
        proc start { q = sin(x + y) }
        proc step { rows += sum(q, over = y); columns += sum(q, over = x) }""",
    ),
    "cells, restricted and prolonged": (
        4_000_000,
        """for l in 0..2 {
          grid level [x: n // 1000 // 2**l, y: 1000 // 2**l] periodic(x, y); field u: f64 on level
        }
        proc start { u[0] = x + y }
        proc step { u[1] = u[0][x = 2*x, y = 2*y + 1]; u[0] -= u[1][x ~ x/2, y ~ y/2] }""",
    ),
    "points, injected and recorded": (
        1_000_000,
        """grid g [x: 500, y: 500]; field u: f32 on g
        grid points [r: n]; field px, py, heard: f32 on points
        proc start { px = 499 * random(1); py = 499 * random(2) }
        proc step { heard = u[x ~ px, y ~ py]; u[x ~ px, y ~ py] += 1 }""",
    ),
    "particles, deposited and pushed": (
        1_000_000,
        """grid g [x: 500, y: 500] periodic(x, y); field u: f32 on g
        grid swarm [r: n]; field px, py: f32 on swarm
        proc start { px = 500 * random(1); py = 500 * random(2) }
        proc step { u = 0; u[x ~ px, y ~ py] += 1; px += 0.01 * u[x ~ px, y ~ py] }""",
    ),
}
RUN = """param n = 1
run { start(); step(); let begun = clock(); repeat 10 { step() }; print "{clock() - begun}" }
"""


def measure(binary: str, program: Path, size: int) -> list[float]:
    """The seconds of the steps, the peak memory, and the seconds of compiling."""
    options = [str(program), "-D", f"n={size}"]
    start = time.perf_counter()
    build = [binary, "build", *options, "--emit", "asm", "-o", str(program.with_name("built"))]
    subprocess.run(build, check=True, capture_output=True)
    compiling = time.perf_counter() - start
    run = [binary, "run", *options, "--device", "cpu", "--quiet"]
    with subprocess.Popen(run, stdout=subprocess.PIPE, text=True) as process:
        seconds = float(process.stdout.read() if process.stdout else "")
        return [seconds, os.wait4(process.pid, 0)[2].ru_maxrss * 1024, compiling]


def main() -> None:
    binary = os.environ.get("STENCILC", str(ROOT / "target/release/stencilc"))
    print("| ten times the | time | memory | compile time | ns for each, at the larger size |")
    print("| --- | ---: | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "case.stn"
        for name, (size, text) in CASES.items():
            program.write_text(f"{text}\n{RUN}")
            small, large = (
                [
                    min(column)
                    for column in zip(
                        *(measure(binary, program, n) for _ in range(REPEATS)), strict=True
                    )
                ]
                for n in (size, 10 * size)
            )
            memory = large[1] / small[1]
            print(
                f"| {name} | {large[0] / small[0]:.1f} | {memory:.1f} | {large[2] / small[2]:.2f} | {large[0] / size / 100 * 1e9:.2f} |"
            )


if __name__ == "__main__":
    main()
