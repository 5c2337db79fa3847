"""The Python module with threads, signals, forks, ranks, and the cache of compiled code."""

import threading
from pathlib import Path

import pytest
from conftest import ROOT
from test_module import HEAT, start

import stencilc

PRELUDE = f"""
import os, signal, sys, threading, time
import numpy as np, stencilc
heat = stencilc.load({str(ROOT / "capi/examples/heat.stn")!r}, n=32)
"""


def test_threads_take_turns():
    sim = start("grid g [x: 64]; field u: i64 on g; proc add(n) { repeat n { u += 1 } }")

    def work():
        for _ in range(200):
            sim.add(5)
            assert len(set(sim["u"])) == 1

    threads = [threading.Thread(target=work) for _ in range(3)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert sim["u"][0] == 3000


def test_a_call_from_within_a_call_is_refused(monkeypatch):
    sim = start(HEAT + 'proc talk { print "a"; diffuse(0.1) }')

    class Meddling:
        def write(self, _):
            sim.close()

    monkeypatch.setattr("sys.stdout", Meddling())
    with pytest.raises(stencilc.Error, match="within one of its own calls"):
        sim.talk()
    assert sim.advance(1, 0.1) == 0


@pytest.mark.parametrize("loop", ["repeat n { diffuse(0.1) }", "var i = 0; while i < n { i += 1 }"])
def test_ctrl_c_ends_a_call_and_the_simulation_goes_on(work, loop):
    program = f"{HEAT}\nproc spin(n) {{ {loop} }}"
    script = f"""{PRELUDE}
signal.signal(signal.SIGINT, signal.default_int_handler)
sim = stencilc.parse({program!r}).start("cpu")
sim["u"] = 1
sim.spin(1)
# The timer runs only if the call releases the GIL.
threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    sim.spin(10**15)
except KeyboardInterrupt:
    print(sim.advance(2, 0.125))
"""
    assert work.python(script) == "1.0\n"


def test_a_long_call_shows_its_progress(capsys, monkeypatch):
    monkeypatch.setattr("stencilc._progress.DELAY", 0)
    program = stencilc.parse(
        HEAT + "proc wait { let t = clock(); while clock() < t + 0.3 { diffuse(0.1) } }"
    )
    program.start("cpu", progress=True).wait()
    shown = capsys.readouterr().err
    assert "iteration" in shown and "Mcells/s" in shown and shown.endswith(" \r")


def test_a_fork_gets_an_error_and_can_start_anew(work):
    script = f"""{PRELUDE}
sim = heat.start("cpu", threads=2)
sim.advance(3, 0.1)
if os.fork() == 0:
    try:
        sim.advance(3, 0.1)
    except stencilc.Error as error:
        print(error)
    print(heat.start("cpu", threads=2).advance(3, 0.1))
    sys.exit()
print(os.wait()[1], sim.advance(3, 0.1))
"""
    assert work.python(script).splitlines() == [
        "a simulation does not survive a fork: start one in the new process",
        "0.0",
        "0 0.0",
    ]


def test_the_interpreter_may_end_during_a_call(work):
    script = f"""{PRELUDE}
sim = heat.start("cpu")
sim.advance(1, 0.1)
threading.Thread(target=sim.advance, args=(10**15, 0.1), daemon=True).start()
time.sleep(0.1)
print("done")
"""
    assert work.python(script) == "done\n"


@pytest.mark.parametrize("mpi", ["openmpi", "mpich"])
def test_three_ranks(work, mpi):
    script = (ROOT / "tests/python/three_ranks.py").read_text()
    # Debian's MPICH lacks the usual name, by which mpi4py's wheel asks for it.
    for library in Path("/usr/lib").glob("*/libmpich.so.12"):
        (work / "libmpi.so.12").symlink_to(library)
    variables = {"MPI4PY_MPIABI": mpi, "LD_LIBRARY_PATH": str(work.folder)}
    assert work.python(script, ranks=3, mpi=mpi, variables=variables) == "ok\n"


def test_a_rank_that_raises_hangs_no_other(work):
    script = f"""{PRELUDE}
sim = heat.start("cpu")
assert sim.rank != 1, "the host's own fault"
sim.advance(3, 0.1)
"""
    errors = work.python(script, ranks=3, status=1, variables={"MPI4PY_MPIABI": "openmpi"})
    assert "the host's own fault" in errors or "the end of the simulation" in errors


def test_the_module_runs_the_command(work):
    (work / "main.stn").write_text('run { print "{6 * 7}" }')
    script = "import sys, runpy; sys.argv[1:] = ['run', '-q', 'main.stn']; runpy.run_module('stencilc', run_name='__main__')"
    assert work.python(script) == "42\n"
