"""The six benchmark programs agree, cell by cell, with their NumPy references."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
STENCILC = Path(os.environ.get("STENCILC", ROOT / "target/debug/stencilc")).resolve()

specification = importlib.util.spec_from_file_location(
    "workloads", ROOT / "bench/yardstick/workloads.py"
)
workloads = sys.modules["workloads"] = importlib.util.module_from_spec(specification)
specification.loader.exec_module(workloads)

SIZE, STEPS = 21, 3
LAUNCHERS = {"cpu": [], "cuda": [ROOT / "scripts/with-simulator"]}


def result_of(name, device, flags, folder):
    """Runs the program, changed to save what `Workload.reference` gives."""
    result = "sum(f64(f[q]) for q in 0..19) - 1" if name == "lbm19" else "u"
    text = (ROOT / f"bench/programs/{name}.stn").read_text()
    text = re.sub(r"}\s*\Z", f'  save {result} to "result.npy"\n}}\n', text)
    (folder / "saving.stn").write_text(text)
    options = ["--device", device, "-D", f"n={SIZE}", "-D", f"steps={STEPS}", *flags]
    command = [*LAUNCHERS[device], STENCILC, "run", "saving.stn", *options]
    subprocess.run(command, cwd=folder, check=True, timeout=300)
    return np.load(folder / "result.npy")


@pytest.mark.parametrize("flags", [[], ["--strict-fp"]], ids=["simplified", "strict"])
@pytest.mark.parametrize("device", LAUNCHERS)
@pytest.mark.parametrize("name", workloads.WORKLOADS)
def test_every_cell_is_numpys(name, device, flags, tmp_path):
    workload = workloads.WORKLOADS[name].resized(SIZE, STEPS)
    expected = workload.reference()
    found = result_of(name, device, flags, tmp_path)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    # All terms are about 1, and the references round in another order.
    np.testing.assert_allclose(found, expected, rtol=0, atol=32 * np.finfo(workload.dtype).eps)
