"""The progress bar, `--profile` and `--trace`."""

import contextlib
import fcntl
import itertools
import json
import os
import re
import struct
import subprocess
import termios

import pytest
from conftest import BINARY, ENVIRONMENT

# It ends by the clock, a second after the bar is due.
CHATTY = """
grid g [x: 16, y: 16] periodic(x, y)
field u: f32 on g
run {
  var line = 0
  for iteration in 0..1_000_000_000 {
    repeat 20 { u = u[x+1] }
    if clock() > line / 10 { print "line {line}"; line += 1 }
    if line == 12 { break }
  }
}
"""
LINES = [f"line {line}" for line in range(12)]

WORK = """
grid g [x: 32, y: 1000] periodic(x) split(x)
field u: f64 on g
field a: f32 on g manual_halo(1)
exchange sync { copy a }
stencil smooth { u = u[x-1] + u[x+1] }
run {
  repeat 10 { smooth() }
  sync()
  print "a \\"quote\\" {sum(u)}"
}
"""


def on_a_terminal(work, *flags, ranks=1):
    """All that a terminal of 100 columns is sent."""
    (work / "main.stn").write_text(CHATTY)
    terminal, line = os.openpty()
    fcntl.ioctl(line, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    command = ["sh", "-c", f'exec "$@" >{os.ttyname(line)} 2>&1', "sh", BINARY, "run", "main.stn"]
    if ranks > 1:
        command = ["mpirun.openmpi", "--oversubscribe", "-n", str(ranks), *command]
    with subprocess.Popen(
        [*command, "--device", "cpu", "--threads", "1", *flags],
        cwd=work.folder,
        env=ENVIRONMENT | {"TERM": "xterm"},
        stdin=subprocess.DEVNULL,
    ) as process:
        assert process.wait(timeout=600) == 0
    os.close(line)
    sent = b""
    with contextlib.suppress(OSError):
        while part := os.read(terminal, 4096):
            sent += part
    os.close(terminal)
    return sent.decode()


def screen(sent):
    """What is left to see: `ESC [ 2 K` erases its line."""
    return [line.split("\r\x1b[2K")[-1] for line in sent.split("\r\n")]


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_bar_comes_and_goes_between_the_programs_lines(work, ranks):
    sent = on_a_terminal(work, ranks=ranks)
    bars = re.findall(r"0% iteration (\d+) of 1000000000, [\d.]+ Mcells/s(, \d+ \w+ left)?", sent)
    assert any(left for _, left in bars), sent
    iterations = [int(iteration) for iteration, _ in bars]
    assert iterations == sorted(set(iterations)), "one rank draws it"
    first, *printed, summary, end = screen(sent)
    assert (first[:7], printed, summary[:11], end) == ("device:", LINES, "finished in", "")


def test_there_is_no_bar_when_quiet_or_in_a_pipe(work):
    assert on_a_terminal(work, "--quiet").split("\r\n") == [*LINES, ""]
    command = [BINARY, "run", "main.stn", "--device", "cpu"]
    errors = subprocess.run(command, cwd=work.folder, capture_output=True, check=True).stderr
    assert [line.split()[0] for line in errors.splitlines()] == [b"device:", b"finished"]


def profile(work, *flags, **options):
    """The title, and each row's figures by its name."""
    status, _, errors = work.finish(WORK, "--profile", *flags, **options)
    assert status == 0, errors
    title, _, *rows = errors[errors.index("profile: ") :].splitlines()
    return title, {row.rsplit("  ", 1)[1]: row.rsplit("  ", 1)[0].split() for row in rows}


def test_a_profile_books_calls_bytes_and_all_the_time(work):
    title, rows = profile(work, ranks=2)
    roofline = float(re.search(r"roofline is ([\d.]+) GB/s, from a copy on 2 ranks", title)[1])
    # A read and a write of each cell, and of a row on each side of each rank.
    assert rows["smooth"][3:6] == ["10", "5.1", "MB"]
    assert rows["ghost cells of u"][3:6] == ["10", "640.0", "kB"]
    assert rows["exchange sync"][3:6] == ["1", "32.0", "kB"]
    assert rows["line 10: sum(u)"][3:6] == ["1", "256.0", "kB"]
    assert sum(float(row[2].rstrip("%")) for row in rows.values()) == pytest.approx(100, abs=0.5)
    rate, share = float(rows["smooth"][6]), float(rows["smooth"][7].rstrip("%"))
    assert 100 * (rate - 0.05) / (roofline + 0.05) - 0.5 <= share
    assert (share - 0.5) * (roofline - 0.05) <= 100 * (rate + 0.05)


def test_a_profile_counts_fused_steps_and_gives_no_times_on_the_simulator(work):
    title, rows = profile(work, "--schedule", "time4", device="cuda")
    assert "no times and no roofline" in title
    [fused] = [name for name in rows if name.startswith("smooth, as time4")]
    assert (rows[fused], rows["smooth"]) == (["8", "4.1", "MB"], ["2", "1.0", "MB"])


@pytest.mark.parametrize(
    ("schedule", "stencil"), [("plain", "smooth"), ("skew", "smooth, in skewed tiles")]
)
def test_a_trace_has_a_timeline_for_each_rank(work, schedule, stencil):
    printed = work.run(WORK, "--trace", "out/trace.json", "--schedule", schedule, ranks=2)
    assert printed == 'a "quote" 0.0\n'
    events = json.loads((work / "out/trace.json").read_text())["traceEvents"]
    ranks = {event["args"]["name"]: event["pid"] for event in events if event["ph"] == "M"}
    assert list(ranks) == ["rank 0", "rank 1"]
    for process in ranks.values():
        slices = [event for event in events if event["ph"] == "X" and event["pid"] == process]
        for first, second in itertools.pairwise(slices):
            assert 0 <= first["ts"] <= first["ts"] + first["dur"] <= second["ts"] + 1e-4
        names = [event["name"] for event in slices if event["cat"] != "control"]
        assert list(dict.fromkeys(names))[-3:] == [
            "exchange sync",
            "line 10: sum(u)",
            'line 10: print "a \\"quote\\" {sum(u)}"',
        ]
        assert {event["name"] for event in slices if event["cat"] == "stencil"} == {stencil}
        assert names.count("ghost cells of u") >= 10


def test_a_trace_that_cannot_be_written_stops_the_run_at_once(work):
    (work / "folder").mkdir()
    status, printed, errors = work.finish(WORK, "--trace", "folder", ranks=2)
    assert (status, printed) == (1, "")
    assert "cannot write the trace to `folder`" in errors


def test_a_trace_harms_no_other_file(work):
    failing = "run { var n = 1; assert n == 2 }"
    (work / "earlier.json").write_text("earlier")
    (work / "other.stn").write_text("# a program")
    for name in ("earlier.json", "new.json"):
        assert work.finish(failing, "--trace", name)[0] == 1
    assert "would overwrite the program" in work.finish(WORK, "--trace", "other.stn")[2]
    assert (work / "earlier.json").read_text() == "earlier"
    assert (work / "other.stn").read_text() == "# a program"
    assert not (work / "new.json").exists()
