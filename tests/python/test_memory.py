"""Fields that a run is done with make room for those that it has yet to use."""

import subprocess
import sys

from conftest import BINARY

FIELD_BYTES = 8 * 4000 * 4000

PROGRAM = """
grid g [x: 4000, y: 4000]
field a, b, c, d: f64 on g
run {
  a = x; b = y
  c = a + 2 * b
  repeat 2 { c += 1 }
  d = c - x
  print "{sum(d)} {LATE}"
}
"""

# A child's peak begins at its parent's size, so the parent must be small.
PARENT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


def run(folder, late):
    (folder / "phases.stn").write_text(PROGRAM.replace("LATE", late))
    command = [BINARY, "run", "phases.stn", "--quiet", "--device", "cpu"]
    output = subprocess.check_output([sys.executable, "-c", PARENT, *command], cwd=folder)
    *printed, peak = map(float, output.split())
    return printed, peak


def test_a_field_is_freed_after_its_last_use_and_no_sooner(tmp_path):
    total = 4000 * 4000 * 4001
    freed, least = run(tmp_path, "c[x = 1, y = 2]")
    kept, most = run(tmp_path, "(a + b)[x = 1, y = 2]")
    assert (freed, kept) == ([total, 7], [total, 3])
    assert most - least > 0.7 * FIELD_BYTES
