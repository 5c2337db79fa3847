"""The GPU benchmark: its peers against NumPy cell by cell, and its command on the simulator."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
sys.path += [str(ROOT / "bench/gpu"), str(ROOT / "bench/yardstick")]

import handwritten
import jitted
import roofline
from cases import CASES, Result
from libcuda import Gpu
from workloads import WORKLOADS, checksum

SIMULATOR = Path(os.environ["STENCILC"]).with_name("libstencilc_simulator.so")
TOLERANCE = {4: 1e-6, 8: 1e-14}
# Odd sizes end a row among a thread's cells. Each needs several blocks along x and y, or z.
SIZES = {"jacobi2d": 517, "hdiff": 11, "lbm19": 9, "wave3d": 67}


@pytest.fixture(scope="module")
def ptx(tmp_path_factory):
    file = tmp_path_factory.mktemp("gpu") / "kernels.ptx"
    command = [ROOT / ".tools/gpu-venv/bin/python", ROOT / "bench/gpu/make_ptx.py"]
    file.write_bytes(subprocess.check_output(command))
    return file


@pytest.fixture(scope="module")
def gpu(ptx):
    return Gpu(ptx.read_text(), str(SIMULATOR))


def small(name):
    size, steps = SIZES.get(name, 19), 3
    expected = WORKLOADS[name].resized(size, steps).reference()
    return replace(CASES[name], size=size, steps=steps), expected


@pytest.mark.parametrize("architecture", ["sm_70", "sm_90"])
def test_the_kernels_assemble_without_spills(ptx, architecture):
    options = f"-arch={architecture} --warn-on-spills --warn-on-local-memory-usage -Werror"
    command = [ROOT / ".tools/bin/ptxas", *options.split(), ptx, "-o", ptx.with_suffix(".cubin")]
    subprocess.run(command, check=True)


@pytest.mark.parametrize("name", CASES)
def test_a_handwritten_kernel_agrees_with_numpy(gpu, name):
    case, expected = small(name)
    with handwritten.Solver(gpu, case) as solver:
        grid = solver.grid
        grid.march = solver.marches()[0]
        solver.reset()
        solver.run()
        size = solver.components * grid.nx * grid.plane * case.element_bytes
        stored = np.frombuffer(gpu.read(solver.fields[0], size), f"f{case.element_bytes}")
        total = solver.checksum()
    cells = stored.reshape(solver.components, grid.nx, -1, grid.row)[:, :, : grid.ny, : grid.nz]
    found = cells.sum(axis=0, dtype=np.float64).reshape(case.shape) - (name == "lbm19")
    assert np.abs(found - expected).max() < TOLERANCE[case.element_bytes]
    assert total == pytest.approx(checksum(found), rel=1e-12)


@pytest.mark.parametrize("name", CASES)
def test_jax_agrees_with_numpy(name):
    case, expected = small(name)
    state = jitted.advance(case, max(jitted.UNROLLINGS), *jitted.initial(case))
    assert state[0].dtype.itemsize == case.element_bytes
    assert np.abs(jitted.outcome(case, state) - expected).max() < TOLERANCE[case.element_bytes]


def test_the_bandwidth_counts_what_the_copies_move(gpu, monkeypatch):
    monkeypatch.setattr(gpu, "seconds", lambda work: work() or 4.0)
    monkeypatch.setattr(handwritten, "REPEATS", 1)
    assert handwritten.copy_bandwidth(gpu, 1 << 20) == 20 * 2 * (1 << 20) / 4


def test_a_row_shows_shares_of_the_roofline_and_a_skipped_peer():
    row = {"ours": Result(3e5, 1), "cuda": Result(1e5, 1), "jax": None}
    table = roofline.table_of_rates({CASES["heat3d"]: row}, bandwidth=3.2e12)
    expected = (
        "| heat3d | 512 x 512 x 512 | 200000 | 300000 (150%) | 100000 (50%) | skipped | 3.00 |"
    )
    assert table.splitlines()[-1] == expected


def run(ptx, folder, arguments, flags=(), **variables):
    for name in ("libcuda.so", "libcuda.so.1"):
        (folder / name).symlink_to(SIMULATOR)
    command = [sys.executable, *flags, ROOT / "bench/gpu/roofline.py", "--ptx", ptx, *arguments]
    environment = os.environ | {"LD_LIBRARY_PATH": str(folder)} | variables
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("clock", [{}, {"STENCILC_SIM_CLOCK": "0.001"}])
def test_the_simulator_yields_no_rates(ptx, tmp_path, clock):
    process = run(ptx, tmp_path, ["heat3d", "--size", "9", "--steps", "1"], **clock)
    assert (process.returncode, process.stdout) == (1, "")
    assert "is a simulator and has no rates" in process.stderr


def test_all_three_checksums_agree(ptx, tmp_path):
    process = run(ptx, tmp_path, ["--check", "heat3d"])
    assert process.returncode == 0, process.stderr
    found = process.stdout.splitlines()[-1].strip("| ").split(" | ")[1:]
    assert list(map(float, found)) == pytest.approx([checksum(small("heat3d")[1])] * 3, rel=1e-9)


def test_a_bare_python_skips_jax(ptx, tmp_path):
    process = run(ptx, tmp_path, ["--check", "--size", "9"], flags=["-S"])
    assert process.returncode == 0, process.stderr
    assert process.stdout.count("| skipped |") == len(CASES)


def test_a_wrong_checksum_is_an_error(ptx, tmp_path):
    process = run(ptx, tmp_path, ["--check", "heat3d"], flags=["-S"], STENCILC_SIM_CORRUPT="heat3d")
    assert (process.returncode, process.stdout) == (1, "")
    assert "from CUDA by hand" in process.stderr
