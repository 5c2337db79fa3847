"""A resumed run ends with the bits and files of an unbroken one, or is refused."""

import random
import shutil
import struct
import time
import zlib
from pathlib import Path

import numpy as np
import pytest

FILE = "state/stencilc.checkpoint"

SOLVER = """
param rate = 0.1
grid g [x: 13, y: 10] periodic(x)
field u, before: f64 on g boundary(edge)
field f: f32[2] on g
field profile: i32 on g[y]
buffer history: f64[9]

proc advance(step) {
  let peak = max(u)
  for part in 0..3 {
    before = u + rate * (u[x-1] + u[x+1] + u[y-1] + u[y+1] - 4*u)
    swap u, before
    if step == 4 and part == 1 { checkpoint "state" }
  }
  f = [f[1] + f32(u), f[0] * f32(peak)]
  profile += y + step
  history[step] = peak
}

run {
  u = random(7)
  var t = 0.0
  for step in 0..9 {
    let name = "frames/u_{step:02}.vti"
    advance(step)
    t += 0.1
    append t, total = sum(u) to "log.csv"
    append u[y = 2] to "shot.npy"
    save u, f to name
    print "{step} {t} {sum(u)} {sum(profile)}"
  }
  save history to "history.npy"
}
"""

PER_RANK = """
grid g [x: 7, y: 4] periodic(x, y)
field a: i32 on g manual_halo(1)
buffer mine: i64[2]
exchange pull { add a }
stencil fill with ghosts { a = 100*rank + local(x) }
run {
  fill()
  mine = [rank, 7]
  var twice = 2*rank
  checkpoint "state"
  pull()
  print each "{mine} {twice} {sum(a[own])}"
}
"""

ENDLESS = """
grid g [x: 200, y: 200]
field u: i64 on g
run {
  for step in 1..60 {
    u += x + y
    append step, sum(u) to "log.csv"
    append u[y = 2] to "shot.npy"
    checkpoint "state"
    print "{step}"
  }
  save u to "u.npy"
}
"""


def test_resumes_on_other_ranks_and_the_other_device(work):
    whole, four = work.within("whole"), work.within("four")
    printed = whole.run(SOLVER)
    assert four.run(SOLVER, ranks=4) == printed
    assert four.files() == whole.files()
    rest = "".join(printed.splitlines(keepends=True)[4:])
    for options in [{"ranks": 3}, {"device": "cuda"}]:
        for name in ["history.npy", "frames/u_04.vti", "frames/u_08.vti", "frames/u.pvd"]:
            (four / name).unlink()
        assert four.run(SOLVER, "--resume", "state", **options) == rest
        assert four.files() == whole.files()
    assert four.run(SOLVER, "--resume", "state", "--validate") == rest
    assert four.files() == whole.files()


def test_resuming_cuts_files_back_at_once(work):
    program = """
        grid g [x: 2]
        field u: f64 on g
        buffer go: i32[1]
        run {
          for t in 0..4 {
            append t to "t.npy"; append t to "t.csv"; save u to "u{t}.vti"
            if t == 1 { checkpoint "state"; load go from "go.npy" }
          }
        }
    """
    np.save(work / "go.npy", [1])
    work.run(program)
    (work / "go.npy").unlink()
    assert "go.npy" in work.fail(program, "--resume", "state")
    assert np.load(work / "t.npy").tolist() == [0, 1]
    assert (work / "t.csv").read_text() == "t\n0\n1\n"
    assert (work / "u.pvd").read_text().count("<DataSet") == 2


def test_per_rank_state_resumes_on_the_same_count_only(work):
    printed = work.run(PER_RANK, ranks=3)
    assert printed.splitlines()[2].startswith("[2, 7] 4 ")
    assert work.run(PER_RANK, "--resume", "state", "--validate", ranks=3) == printed
    assert "rank count of 3, not 1" in work.fail(PER_RANK, "--resume", "state")


def test_another_run_is_refused_with_what_differs(work):
    work.run(SOLVER)
    before = work.files()
    edited = SOLVER.replace("t += 0.1", "t += 0.2")
    for program, flags, words in [
        (SOLVER, ["--strict-fp"], ["without `--strict-fp`"]),
        (edited, [], ["another program", "main.stn:27:", "`t += 0.1`"]),
    ]:
        message = work.fail(program, "--resume", "state", *flags)
        assert [word for word in words if word not in message] == [], message
    assert "no checkpoint in `frames`" in work.fail(SOLVER, "--resume", "frames")
    assert work.files() == before
    work.run("\ufeff" + SOLVER.replace("\n", "\r\n"), "--resume", "state")
    assert work.files() == before


def test_a_damaged_or_newer_checkpoint_is_refused(work):
    work.run(SOLVER)
    good = (work / FILE).read_bytes()
    assert struct.unpack_from("<8sII", good) == (b"STNCKPT\n", 1, zlib.crc32(good[16:]))

    def flipped(at):
        return good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :]

    damaged = [b"", good[:20], good[:100], good[:-1], good + b"\0"]
    damaged += [flipped(at) for at in [0, 12, 16, 23, 100, len(good) - 1]]
    for content in damaged:
        (work / FILE).write_bytes(content)
        assert "is damaged" in work.fail(SOLVER, "--resume", "state")
    (work / FILE).write_bytes(good[:8] + struct.pack("<I", 3) + good[12:])
    assert "format version 3" in work.fail(SOLVER, "--resume", "state")


def test_a_changed_log_is_refused_and_an_empty_one_starts_anew(work):
    work.run(SOLVER)
    log = (work / "log.csv").read_text()
    shot = (work / "shot.npy").read_bytes()
    for content, words in [(log.replace("0.1,", "0.7,"), "not those"), (log[:9], "has 9 bytes")]:
        (work / "log.csv").write_text(content)
        assert words in work.fail(SOLVER, "--resume", "state")
        assert (work / "log.csv").read_text() == content
        assert (work / "shot.npy").read_bytes() == shot
    (work / "log.csv").write_text("")
    work.run(SOLVER, "--resume", "state")
    lines = log.splitlines()
    assert (work / "log.csv").read_text().splitlines() == lines[:1] + lines[5:]


def test_a_kill_at_any_moment_leaves_a_good_checkpoint(work):
    whole, killed = work.within("whole"), work.within("killed")
    whole.run(ENDLESS)
    for workspace in [whole, killed]:
        (workspace.within("state") / "notes.partial").write_text("the user's")
    delays, flags, kills = random.Random(4), [], 0
    for _ in range(12):
        with killed.start(ENDLESS, *flags) as process:
            process.stdout.readline()
            time.sleep(delays.random() * 0.004)
            process.kill()
            assert process.stderr.read() == ""
            kills += process.wait() < 0
        shot = np.load(killed / "shot.npy")
        assert (shot == np.arange(1, len(shot) + 1)[:, None] * np.arange(2, 202)).all()
        flags = ["--resume", "state"]
    killed.run(ENDLESS, *flags)
    assert kills > 0
    # A run that is killed within its last `save` cannot remove the unfinished file.
    kept = {name: data for name, data in killed.files().items() if not name.startswith(".")}
    assert kept == whole.files()


def test_a_full_disk_keeps_the_last_checkpoint(work):
    work.run(ENDLESS)
    good = (work / FILE).read_bytes()
    assert "File too large" in work.fail(ENDLESS, disk=200_000)
    assert work.within("state").files() == {"stencilc.checkpoint": good}


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_checkpoint_of_version_1_still_resumes(work, ranks):
    """The folder is what a run of that version left, less its results. Never renew it."""
    shutil.copytree(Path(__file__).parent / "checkpoint_v1", work.folder, dirs_exist_ok=True)
    program = (work / "main.stn").read_text()
    output = work.run(program, "--resume", "state", ranks=ranks)
    assert output == "turn 2: 1.5\nturn 3: 2.0\n"
    assert np.load(work / "squares.npy").tolist() == [0, 1, 4, 9]
    x, y = np.indices((3, 2))
    np.testing.assert_array_equal(np.load(work / "u.npy"), 8 * np.stack([x, y / 2], axis=-1))
    assert np.load(work / "rows.npy").tolist() == [[0, 2 * n, 4 * n] for n in [1, 2, 3, 4]]
    assert (work / "log.csv").read_text() == "turn,t\n0,0.5\n1,1.0\n2,1.5\n3,2.0\n"
    assert (work / "u.pvd").read_text().count("<DataSet") == 4


def test_variables_that_had_a_cells_type_resume_as_plain_ones(work):
    """In the release that wrote the folder, `t` was an f32, `n` an i32 and `small` a u8."""
    shutil.copytree(Path(__file__).parent / "checkpoint_v1_typed", work.folder, dirs_exist_ok=True)
    output = work.run((work / "main.stn").read_text(), "--resume", "state")
    assert output == f"{2.0**25 + 1} -4000000000 200 {np.float32(0.1)!s}\n"


def test_files_that_such_variables_began_grow_on_in_their_type(work):
    shutil.copytree(Path(__file__).parent / "checkpoint_v1_rows", work.folder, dirs_exist_ok=True)
    work.run((work / "main.stn").read_text(), "--resume", "state")
    reals, counts = np.load(work / "reals.npy"), np.load(work / "counts.npy")
    assert (reals.dtype, reals.tolist()) == (np.float32, [[0.5, 1], [1, 2], [1.5, 3]])
    assert (counts.dtype, counts.tolist()) == (np.int32, [-7, -14, -21])


def test_arguments_and_the_variables_of_unrolled_loops_resume_from_version_1(work):
    """The release that wrote the folder kept no plain value of the argument `t`."""
    folder = Path(__file__).parent / "checkpoint_v1_arguments"
    shutil.copytree(folder, work.folder, dirs_exist_ok=True)
    output = work.run((work / "main.stn").read_text(), "--resume", "state")
    assert output == "1.5 2.0\n2.5 2\n2.5 4.0\n4.0 3\n"
