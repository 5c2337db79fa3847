"""A run goes on from a checkpoint with other params, an edited text, or another program."""

import shutil

import numpy as np
import pytest
import xarray
from conftest import BINARY, ROOT

PROGRAM = """param steps = 1000; param rate = 0.2; param n = 24; param every = 100
grid g [x: n, y: 30] periodic(x, y); field u: f64 on g attributes(units = "K"); var t = 0.0
proc advance(count) {
  for i in 0..count {
    u += rate * (u[x-1] + u[x+1] + u[y-1] + u[y+1] - 4*u); t += rate
    if i % 10 == 9 { append t, max(u) to "log.csv"; append time = t, u, u[y=0] to "history.nc" }
    if i % 250 == 249 { save u to "u_{i:04}.vti"; append u to "history.zarr"; append u to "history.h5" }
    if i % every == every - 1 { checkpoint "state" }
  }
}
run { u = random(1); advance(steps); save u to "u.npy" }
"""


def results(work):
    return {name: it for name, it in work.files().items() if not name.startswith("state")}


@pytest.mark.parametrize("every", [100, 333])
def test_a_longer_run_has_the_bytes_of_a_long_one(work, every):
    whole, legs = work.within("whole"), work.within("legs")
    flags = ["-D", "rate=0.1", "-D", f"every={every}"]
    whole.run(PROGRAM, "-D", "steps=2000", *flags)
    legs.run(PROGRAM, *flags, ranks=2)
    edited = "# Longer now.\r\n" + PROGRAM.replace("; ", "\n").replace("  ", "\t").replace(
        "y=0", "y = 0"
    )
    status, _, errors = legs.finish(edited, "--resume", "state", "-D", "steps=2000", ranks=3)
    assert (status, errors) == (0, "note: `steps` was 1000 at the checkpoint, and is now 2000\n")
    assert results(legs) == results(whole)
    assert len(xarray.load_dataset(legs / "history.nc").time) == 200


def test_one_command_serves_every_leg(work):
    whole, legs = work.within("whole"), work.within("legs")
    whole.run(PROGRAM, "-D", "steps=500")
    for steps, note in (300, "starts afresh"), (500, "is now 500"), (500, ""):
        status, _, errors = legs.finish(
            PROGRAM, "--resume-if-present", "state", "-D", f"steps={steps}"
        )
        assert status == 0 and note in errors
    assert results(legs) == results(whole)
    (legs / "state/stencilc.checkpoint").write_text("damaged")
    assert "damaged" in legs.fail(PROGRAM, "--resume-if-present", "state")


@pytest.mark.parametrize(
    ("loop", "counts"),
    [
        ("let dt = 1 / max(u); let count = i32(T / dt); for i in 0..count", (4, 10)),
        ("var from = 0; from += i32(max(u)); for i in from..from + T by 2", (1, 3)),
        ("for k in 0..1 { for i in k..k + T", (2, 5)),
        ("while n < T", (2, 5)),
    ],
)
def test_bounds_follow(work, loop, counts):
    body = '{ n += 1; checkpoint "state" }' + " }" * loop.count("{")
    program = f'param T = 2; grid g [x: 3]; field u: f64 on g; run {{ u = x; var n = 0; {loop} {body}; print "{{n}}" }}'
    first, second = work.run(program), work.run(program, "--resume", "state", "-D", "T=5")
    assert (int(first), int(second)) == counts


def test_a_bound_that_cannot_follow_gets_a_warning(work):
    program = 'param T = 2; grid g [x: 3]; field u: i32 on g; run { u = x; repeat T * max(u) { checkpoint "state" } }'
    work.run(program)
    assert "keeps its bound of 4" in work.finish(program, "--resume", "state", "-D", "T=5")[2]


def test_refusals_change_no_file(work):
    work.run(PROGRAM, "-D", "steps=280")
    before = work.files()
    for program, flags, message in [
        (PROGRAM, ["-D", "n=25"], "the values of `u`, as f64 in the shape (25, 30)"),
        (PROGRAM.replace("4*u", "5*u"), [], "line 5 of `main.stn` differs"),
        (PROGRAM.replace("param rate", "const rate"), [], "line 1 of `main.stn` differs"),
    ]:
        assert message in work.fail(program, "--resume", "state", *flags)
        assert work.files() == before


@pytest.mark.parametrize("name", ["history.nc", "history.h5", "history.zarr"])
def test_appended_files_must_be_the_runs_own_or_empty(work, name):
    other = work.within("other")
    other.run(PROGRAM, "-D", "steps=600", "-D", "rate=0.1")
    work.run(PROGRAM, "-D", "steps=300")
    shutil.rmtree(work / name) if name.endswith("zarr") else (work / name).unlink()
    assert f"cannot go on appending to `{name}`" in work.fail(PROGRAM, "--resume", "state")
    (other / name).rename(work / name)
    before = work.files()
    assert "not those from before the checkpoint" in work.fail(PROGRAM, "--resume", "state")
    assert work.files() == before
    if name.endswith("zarr"):
        shutil.rmtree(work / name), (work / name).mkdir()
    else:
        (work / name).write_text("")
    work.run(PROGRAM, "--resume", "state", "-D", "steps=500")
    assert len(xarray.load_dataset(work / name).u) == (20 if name.endswith("nc") else 1)


def test_a_built_program_keeps_the_checkpoints_params(work):
    work.within("whole").run(PROGRAM, "-D", "rate=0.1", "-D", "steps=200")
    work.run(PROGRAM, "-D", "rate=0.1", "-D", "steps=100")
    work.execute(BINARY, "build", "main.stn", "-o", "built", "-D", "steps=200", "--arch", "sm_70")
    work.execute(ROOT / "scripts/with-simulator", BINARY, "run", "built", "--resume", "state")
    assert (work / "u.npy").read_bytes() == (work / "whole/u.npy").read_bytes()


def test_load_takes_arrays_and_variables_of_a_checkpoint(work):
    work.run(PROGRAM, "-D", "steps=100")
    program = """grid g [x: 24, y: 30, z: 2]; field v: f32 on g; var t = 0.0
    run { load v[z = 1] from "state", name = "u"; load t from "state"; print "{t:.1f}"; save v to "v.npy" }"""
    assert work.run(program, ranks=3) == "20.0\n"
    assert np.array_equal(np.load(work / "v.npy")[..., 1], np.load(work / "u.npy").astype("f4"))
    assert "has no array `v`; it has `t`, `u`" in work.fail(program.replace(', name = "u"', ""))


def test_a_checkpoint_of_version_2_resumes(work):
    shutil.copytree(ROOT / "tests/python/checkpoint_v2", work.folder, dirs_exist_ok=True)
    assert (work / "state/stencilc.checkpoint").read_bytes()[8] == 2
    work.run((work / "main.stn").read_text(), "--resume", "state", "-D", "steps=5")
    for name in "rows.nc", "rows.zarr":
        assert xarray.load_dataset(work / name).u.values.tolist() == [
            [i, 2 * i] for i in range(1, 6)
        ]
