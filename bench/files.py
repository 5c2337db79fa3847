"""Times saving and loading a large field beside numpy.save and numpy.load.

Run it with .tools/venv/bin/python after `cargo build --release --bin stencilc`; STENCILC names
another binary. Both sides write a new file and read it from the page cache, and neither waits
for the disk.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

RELEASE = Path(__file__).resolve().parents[1] / "target/release/stencilc"
BINARY = Path(os.environ.get("STENCILC", RELEASE)).resolve()

PROGRAM = """
param n = 8
param files = true
grid g [x: n, y: n, z: n]
field u: f64 on g
run {
  u = x + y + z
  let start = clock()
  if files { save u to "ours.npy" }
  let saved = clock()
  if files { load u from "ours.npy" }
  print "{saved - start} {clock() - saved} {max(u)}"
}
"""


def run_ours(folder: Path, side: int, files: bool) -> tuple[float, float, int]:
    """The seconds to save and to load, and the peak of resident memory in bytes."""
    command = [str(BINARY), "run", "files.stn", "--quiet", "--device", "cpu"]
    command += ["-D", f"n={side}", "-D", f"files={str(files).lower()}"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit("error: stencilc failed")
    save, load, _ = map(float, output.split())
    return save, load, usage.ru_maxrss * 1024


def run_numpy(folder: Path) -> tuple[float, float]:
    """The seconds to save and to load what stencilc wrote."""
    array = np.load(folder / "ours.npy")
    if array[1, 2, 3] != 6 or array[-1, -1, -1] != 3 * (len(array) - 1):
        sys.exit("error: stencilc saved wrong values")
    (folder / "ours.npy").unlink()
    start = time.perf_counter()
    np.save(folder / "numpy.npy", array)
    save = time.perf_counter() - start
    del array
    start = time.perf_counter()
    array = np.load(folder / "numpy.npy")
    load = time.perf_counter() - start
    del array
    (folder / "numpy.npy").unlink()
    return save, load


def summary(seconds: list[float]) -> str:
    return f"{statistics.median(seconds):.3f} ({min(seconds):.3f} to {max(seconds):.3f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=512, help="of the cube of f64; 512 gives 1 GiB")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--folder", default=".", help="on the file system to measure")
    options = parser.parse_args()
    if options.side < 4 or options.repeats < 1:
        parser.error("the side must be at least 4, and the repeats at least 1")

    ours, theirs = [], []
    # A child's peak memory starts at its parent's, so NumPy's arrays live in another process.
    with (
        tempfile.TemporaryDirectory(dir=options.folder) as name,
        ProcessPoolExecutor(1) as elsewhere,
    ):
        folder = Path(name).resolve()
        (folder / "files.stn").write_text(PROGRAM)
        *_, baseline = run_ours(folder, options.side, files=False)
        for _ in range(options.repeats):
            ours.append(run_ours(folder, options.side, files=True))
            theirs.append(elsewhere.submit(run_numpy, folder).result())

    print(f"{options.side**3 * 8 / 1e6:.0f} MB, median and range of {options.repeats} runs\n")
    print("| | stencilc, s | NumPy, s | ratio |\n| --- | --- | --- | --- |")
    for column, action in enumerate(["save", "load"]):
        mine, numpy = [run[column] for run in ours], [run[column] for run in theirs]
        ratio = statistics.median(mine) / statistics.median(numpy)
        print(f"| {action} | {summary(mine)} | {summary(numpy)} | {ratio:.2f} |")
    extra = max(peak for *_, peak in ours) - baseline
    print(f"\nPeak memory: {extra / 1e6:+.1f} MB on the {baseline / 1e6:.0f} MB without files")


if __name__ == "__main__":
    main()
