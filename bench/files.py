"""Times saving and loading a large field beside each format's own library, and appending records.

Run it with .tools/venv/bin/python after `cargo build --release --bin stencilc`; STENCILC names
another binary. Both sides write a new file and read it from the page cache, and neither waits
for the disk. Neither compresses, and Zarr's chunks are the same.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import zarr

RELEASE = Path(__file__).resolve().parents[1] / "target/release/stencilc"
BINARY = Path(os.environ.get("STENCILC", RELEASE)).resolve()
PEERS = {"npy": "NumPy", "h5": "h5py", "nc": "h5py", "zarr": "zarr"}
RECORDS = 10_000

WHOLE = """
param n = 8
param file = ""
grid g [x: n, y: n, z: n]
field u: f64 on g
run {
  u = x + y + z
  let start = clock()
  if file != "" { save u to file }
  let saved = clock()
  if file != "" { load u from file }
  print "{saved - start} {clock() - saved} {max(u)}"
}
"""
APPENDING = """
param n = 8
param file = ""
grid g [x: 32, y: 32]
field u: f64 on g
run {
  for tenth in 0..10 {
    let start = clock()
    repeat n // 10 { u += 1; append time = max(u), u to file }
    print "{clock() - start}"
  }
}
"""


def run_ours(folder: Path, program: str, size: int, file: str) -> tuple[list[float], int]:
    """The numbers that it prints, and the peak of resident memory in bytes."""
    (folder / "files.stn").write_text(program)
    command = [str(BINARY), "run", "files.stn", "--quiet", "--device", "cpu"]
    command += ["-D", f"n={size}", "-D", f"file={file}"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit("error: stencilc failed")
    return list(map(float, output.split())), usage.ru_maxrss * 1024


def load(path: Path) -> Any:
    if path.suffix == ".npy":
        return np.load(path)
    if path.suffix == ".zarr":
        return zarr.open_array(path / "u")[...]
    with h5py.File(path) as file:
        return file["u"][...]


def save(path: Path, array: Any, chunks: Any) -> None:
    if path.suffix == ".npy":
        np.save(path, array)
    elif path.suffix == ".zarr":
        zarr.create_array(path / "u", data=array, chunks=chunks, compressors=None)
    else:
        with h5py.File(path, "w") as file:
            file["u"] = array


def remove(path: Path) -> None:
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def run_peer(path: Path) -> list[float]:
    """The seconds to save and to load what stencilc wrote."""
    array, chunks = load(path), zarr.open_array(path / "u").chunks if path.is_dir() else None
    if array[1, 2, 3] != 6 or array[-1, -1, -1] != 3 * (len(array) - 1):
        sys.exit("error: stencilc saved wrong values")
    remove(path)
    start = time.perf_counter()
    save(path, array, chunks)
    saving = time.perf_counter() - start
    del array
    start = time.perf_counter()
    array = load(path)
    loading = time.perf_counter() - start
    del array
    remove(path)
    return [saving, loading]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=512, help="of the cube of f64; 512 gives 1 GiB")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--folder", default=".", help="on the file system to measure")
    options = parser.parse_args()
    if options.side < 4 or options.repeats < 1:
        parser.error("the side must be at least 4, and the repeats at least 1")

    # A child's peak memory starts at its parent's, so the peers' arrays live in another process.
    with (
        tempfile.TemporaryDirectory(dir=options.folder) as name,
        ProcessPoolExecutor(1) as elsewhere,
    ):
        folder = Path(name).resolve()
        _, baseline = run_ours(folder, WHOLE, options.side, "")
        print(f"{options.side**3 * 8 / 1e6:.0f} MB, medians of {options.repeats} runs\n")
        print("| format | peer | save, s: ours / peer | load, s: ours / peer | extra memory, MB |")
        print("| --- | --- | ---: | ---: | ---: |")
        for ending, peer in PEERS.items():
            ours, theirs = [], []
            for _ in range(options.repeats):
                ours.append(run_ours(folder, WHOLE, options.side, f"u.{ending}"))
                theirs.append(elsewhere.submit(run_peer, folder / f"u.{ending}").result())
            cells = []
            for column in 0, 1:
                own = statistics.median(run[0][column] for run in ours)
                other = statistics.median(run[column] for run in theirs)
                cells.append(f"{own:.2f} / {other:.2f} = {own / other:.2f}")
            extra = (max(peak for _, peak in ours) - baseline) / 1e6
            print(f"| .{ending} | {peer} | {' | '.join(cells)} | {extra:.0f} |", flush=True)

        print(f"\n| {RECORDS:,} records of 8 KiB | ms for each: in the first tenth | in the last |")
        print("| --- | ---: | ---: |")
        for ending in "nc", "h5", "zarr":
            tenths, _ = run_ours(folder, APPENDING, RECORDS, f"records.{ending}")
            first, last = (seconds * 1e4 / RECORDS for seconds in (tenths[0], tenths[-1]))
            print(f"| .{ending} | {first:.2f} | {last:.2f} |", flush=True)


if __name__ == "__main__":
    main()
