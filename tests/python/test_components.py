"""Fields of many components: their values in files, and the size of their code."""

import subprocess

import numpy as np
import pytest
from conftest import BINARY, Workspace

PROGRAM = """
param n = 80
grid g [x: 3, y: 4, z: 9] periodic(z)
field re, im: f32[n] on g
run {
  re = [f32(100*x + 10*y + z) + 1000*(q + 1) for q in 0..n]
  im = [re[n - 1 - q, z + 1] for q in 0..n]
  for q in 0..n { im[q] += re[q] + q * x }
  save re[z = 5] to "re.npy"
  append [[im[q] - re[0], re[q]] for q in 0..n] to "pairs.npy"
  save [max(a) for a in im] to "peaks.npy"
  print "{re[x = 2, y = 1, z = 3]}"
  checkpoint "state"
}
"""


@pytest.mark.parametrize(("device", "ranks"), [("cpu", 1), ("cuda", 2)])
def test_each_component_gets_to_its_place(work: Workspace, device: str, ranks: int) -> None:
    printed = work.run(PROGRAM, device=device, ranks=ranks)
    x, y, z, q = np.indices((3, 4, 9, 80), "f4")
    re = 100 * x + 10 * y + z + 1000 * (q + 1)
    im = np.roll(re[..., ::-1], -1, axis=2) + re + q * x
    assert printed == f"{re[2, 1, 3].tolist()}\n"
    assert np.array_equal(np.load(work / "re.npy"), re[:, :, 5])
    assert np.array_equal(np.load(work / "pairs.npy"), [np.stack([im - re[..., :1], re], axis=-1)])
    assert np.array_equal(np.load(work / "peaks.npy"), im.max(axis=(0, 1, 2)))


def test_the_code_does_not_grow_with_the_components(work: Workspace) -> None:
    (work / "main.stn").write_text(PROGRAM)

    def instructions(count: int) -> np.ndarray:
        command = [BINARY, "build", "main.stn", "-o", ".", "--emit", "asm", "-D", f"n={count}"]
        subprocess.run(command, cwd=work.folder, check=True, capture_output=True)
        texts = [(work / name).read_text().splitlines() for name in ["main.ptx", "main.s"]]
        return np.array([sum(not line.lstrip().startswith(".") for line in it) for it in texts])

    assert (instructions(800) < 1.2 * instructions(100)).all()
