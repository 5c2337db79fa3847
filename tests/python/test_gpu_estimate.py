"""What the workloads' machine code allows by the replay, which follows a model and times nothing."""

import os
import sys

import pytest
from conftest import BINARY, ROOT

sys.path.append(str(ROOT / "bench/gpu"))

from cases import CASES
from estimate import estimates

# Billions of cell updates per second.
TARGETS = {"jacobi2d": 4100, "heat3d": 620, "box27": 345, "hdiff": 340, "wave3d": 175, "lbm19": 19}


@pytest.mark.parametrize("name", CASES)
def test_the_models_choice_reaches_its_target(name, monkeypatch):
    monkeypatch.setenv("PATH", str(ROOT / ".tools/bin"), prepend=os.pathsep)
    chosen = next(estimates(CASES[name], str(BINARY), "sm_90"))
    assert chosen.replay >= TARGETS[name], chosen
