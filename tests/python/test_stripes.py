"""Files of many stripes: their bytes, who writes which of them, and what a failure leaves."""

import re
import shutil
import struct
import zlib
from collections import defaultdict

import numpy as np
import pytest
from conftest import Workspace
from test_pictures import read_image, values_of

STRIPE = 4 << 20

# A cell of 12 bytes lies across the edges of stripes.
LARGE = """
grid g [x: 131, y: 127, z: 181] split({split})
field f: i32[3] on g
field profile: f64 on g[y]
buffer table: i64[3]
run {{
  f = [x, y, 1000*z + x]
  profile = y
  table = [1, 2, 3]
  save f to "f.npy"
  save f[x in 1..130, z in 90..181] to "part.npy"
  save f, table, odd = x % 2 == 1 and f[1] > z to "f.vti"
  for t in 0..2 {{ append f[2] + t to "rows.npy" }}
  checkpoint "state"
  print "{{sum(f[2])}}"
}}
"""


@pytest.mark.parametrize(("ranks", "split"), [(1, "x"), (3, "z"), (4, "x: 2, y: 2")])
def test_each_stripe_has_one_writer_and_the_right_bytes(
    work: Workspace, ranks: int, split: str
) -> None:
    if not shutil.which("strace"):
        pytest.skip("there is no strace")
    calls, out = work.within("calls"), work.within("out")
    tracer = ["strace", "-ff", "-y", "-s0", "-e", "pwrite64,pread64", "-o", str(calls / "of")]
    printed = out.run(LARGE.format(split=split), ranks=ranks, wrapper=tracer)

    x, y, z = np.indices((131, 127, 181), "i4")
    f = np.stack([x, y, 1000 * z + x], axis=-1)
    assert np.array_equal(np.load(out / "f.npy"), f)
    assert np.array_equal(np.load(out / "part.npy"), f[1:130, :, 90:])
    assert np.array_equal(np.load(out / "rows.npy"), [f[..., 2], f[..., 2] + 1])
    image = read_image(out / "f.vti")
    assert np.array_equal(values_of(image, "f"), f)
    assert np.array_equal(values_of(image, "odd")[..., 0], (x % 2 == 1) & (y > z))
    state = (out / "state/stencilc.checkpoint").read_bytes()
    assert struct.unpack_from("<I", state, 12) == (zlib.crc32(state[16:]),)

    writers, writes = defaultdict(set), 0
    for process, log in calls.files().items():
        pattern = rf"p(\w+)64\(\d+<{re.escape(str(out.folder))}(.*)>, .*, (\d+), (\d+)\)"
        for call, name, length, offset in re.findall(pattern, log.decode()):
            assert call == "write", f"{name} is read back"
            for stripe in range(
                int(offset) // STRIPE, (int(offset) + int(length) - 1) // STRIPE + 1
            ):
                writers[name, stripe].add(process)
            writes += 1
    assert {len(processes) for processes in writers.values()} == {1}
    # The largest file has nine stripes, which take three rounds on three ranks or on four.
    assert len(set.union(*writers.values())) == min(ranks, 3)
    assert writes < 45
    # This checks the checksum of the appended rows too.
    assert out.run(LARGE.format(split=split), "--resume", "state", ranks=ranks) == printed


@pytest.mark.parametrize(
    ("statement", "disk", "words"),
    [
        ("append u", 24 << 20, "File too large"),
        ("append u * w[if x > 1500 then t else 0]", None, "index 1 is outside"),
        ("save u * w[if x > 1500 then t else 0]", None, "index 1 is outside"),
    ],
)
def test_the_failure_of_one_rank_ends_all_and_keeps_the_file(
    work: Workspace, statement: str, disk: int | None, words: str
) -> None:
    program = f"""
        grid g [x: 1600, y: 1024] split(x)
        field u: f64 on g
        const w = [7.0]
        run {{ u = 7; for t in 0..2 {{ {statement} to "u.npy" }} }}
    """
    assert work.fail(program, ranks=3, disk=disk).count(words) == 1
    kept = np.load(work / "u.npy")
    assert kept.size == 1600 * 1024 and len(np.unique(kept)) == 1
    assert {name: len(data) for name, data in work.files().items()} == {"u.npy": 128 + kept.nbytes}
