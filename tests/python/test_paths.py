"""Names as users write them, files that must not be replaced, and runs that share a folder."""

import fcntl
import os
import subprocess

import numpy as np
import pytest
from conftest import BINARY, Workspace

HEAD = "grid g [x: 3, y: 2]\nfield u: f64 on g\n"

# Each statement with the file that it writes, in the folder FOLDER.
OUTPUTS = {
    'save u to "FOLDER/u.npy"': "u.npy",
    'save u to "FOLDER/u.vti"': "u.vti",
    'save u to "FOLDER/u.png"': "u.png",
    'append u to "FOLDER/rows.npy"': "rows.npy",
    'append 1 to "FOLDER/rows.csv"': "rows.csv",
    'checkpoint "FOLDER"': "stencilc.checkpoint",
    'for t in 0..1 { save u to "FOLDER/s_{t}.vti" }': "s.pvd",
}


def program(statements: str, folder: str = "out") -> str:
    return f"{HEAD}run {{ {statements.replace('FOLDER', folder)} }}"


def command(work: Workspace, *arguments: str) -> subprocess.CompletedProcess[str]:
    environment = os.environ | {"HOME": str(work / "home")}
    return subprocess.run(
        [BINARY, *arguments],
        cwd=work.folder,
        env=environment,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )


@pytest.mark.parametrize(("statement", "name"), OUTPUTS.items())
def test_a_write_protected_file_stays(work: Workspace, statement: str, name: str) -> None:
    kept = work.within("kept") / name
    kept.write_text("precious")
    kept.chmod(0o444)
    (work.within("out") / name).symlink_to(kept)
    for folder in ["kept", "out"]:
        assert f"{name}`: it is write-protected" in work.fail(program(statement, folder))
    assert kept.read_text() == "precious"


def test_the_other_commands_keep_write_protected_files(work: Workspace) -> None:
    (work / "main.stn").write_text("run{}")
    for name in ["main.ptx", "main.plan.json", "trace.json"]:
        (work / name).write_text("precious")
    for name in ["main.stn", "main.plan.json", "trace.json"]:
        (work / name).chmod(0o444)
    before = work.files()
    for arguments in ["build -o .", "run --device cpu --trace trace.json", "fmt"]:
        done = command(work, *arguments.split(), "main.stn")
        assert done.returncode == 1
        assert "it is write-protected" in done.stderr or "Permission denied" in done.stderr
    assert work.files() == before and (work / "main.stn").read_text() == "run{}"


def test_a_link_to_no_file_yet_stays_a_link(work: Workspace) -> None:
    for name in OUTPUTS.values():
        (work.within("out") / name).symlink_to(f"../far/{name}")
    work.run(program("; ".join(OUTPUTS)))
    assert all((work / "out" / name).is_symlink() for name in OUTPUTS.values())
    assert sorted(work.within("far").files()) == sorted(OUTPUTS.values())


def test_rows_under_two_names_go_to_one_file(work: Workspace) -> None:
    (work / "link.csv").symlink_to("log.csv")
    work.run(
        program('for t in 0..2 { append t to "log.csv"; append t + 5 to "link.csv" }'), ranks=2
    )
    assert (work / "log.csv").read_text() == "t\n0\n5\n1\n6\n"


def test_a_tilde_is_the_home_folder(work: Workspace) -> None:
    statements = "; ".join(OUTPUTS) + '; load u from "~/out/u.npy"; save u to "~u.npy"'
    (work / "main.stn").write_text(program(statements, "~/out"))
    for arguments in [
        "run --device cpu --trace=~/trace.json",
        "run --device cpu --resume=~/out",
        "build --output=~/built",
    ]:
        done = command(work, *arguments.split(), "main.stn")
        assert done.returncode == 0, done.stderr
    assert sorted(os.listdir(work.folder)) == ["home", "main.stn", "~u.npy"]
    assert sorted(os.listdir(work / "home")) == ["built", "out", "trace.json"]
    assert set(OUTPUTS.values()) < set(work.within("home/out").files())
    assert "another user's home" in work.fail(program('save u to "~ada/u.npy"'))


def test_a_control_character_is_refused_also_if_it_is_computed(work: Workspace) -> None:
    computed = r'var name = "a"; name = "out\table"; '
    for statement in ['save u to "{name}.npy"', "checkpoint name", 'append 1 to "{name}.csv"']:
        assert r"`out\table" in work.fail(program(computed + statement))
    assert os.listdir(work.folder) == ["main.stn"]


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        (r'save u to "out\\u.npy"', "does not end a folder"),
        ('save u to "$HOME/u.npy"', "`$HOME` is taken as it stands"),
        ('checkpoint "C:/state"', "`C:` is taken as it stands"),
        ('load u from "u.dat"', "does not end in .npy"),
    ],
)
def test_a_doubtful_name_gets_a_warning(work: Workspace, statement: str, words: str) -> None:
    (work / "main.stn").write_text(program(statement))
    done = command(work, "check", "main.stn")
    assert done.returncode == 0 and done.stderr.startswith("warning") and words in done.stderr


@pytest.mark.parametrize(
    "statement",
    [
        *OUTPUTS,
        'for t in 0..2 { let name = "FOLDER/deep/{t}/u"; save u to "{name}.npy" }',
        'var t = 0; t += 1; checkpoint "FOLDER/{t}"',
    ],
)
def test_an_unwritable_folder_stops_the_run_before_it_starts(
    work: Workspace, statement: str
) -> None:
    (work / "out").write_text("a file")
    status, output, errors = work.finish(program(f'print "started"; {statement}'))
    assert (status, output) == (1, "") and "error: cannot write" in errors and "`out/" in errors


def test_a_statement_that_may_not_run_gets_a_warning_and_no_folder(work: Workspace) -> None:
    (work / "out").symlink_to("unmounted")
    statements = """
        if max(u) > 1 { save u to "out/u.npy"; save u to "never/u.npy" }
        for t in 0..2 { if t == 0 { break }; checkpoint "out" }
        repeat 0 { save u to "out/unreached.npy" }
        print "done"
    """
    status, output, errors = work.finish(program(statements), ranks=2)
    assert (status, output) == (0, "done\n")
    assert errors.count("warning: cannot write `out/") == errors.count("leads nowhere") == 2
    assert sorted(os.listdir(work.folder)) == ["main.stn", "out"]


def test_a_resumed_run_does_not_mind_what_it_will_not_write_again(work: Workspace) -> None:
    text = program('save u to "first.npy"; checkpoint "state"; print "on"; save u to "last.npy"')
    work.run(text)
    (work / "first.npy").chmod(0o444)
    assert work.finish(text, "--resume", "state") == (0, "on\n", "")
    (work / "last.npy").chmod(0o444)
    assert work.finish(text, "--resume", "state")[:2] == (1, "")


def test_a_checkpoint_removes_the_drafts_of_dead_runs_only(work: Workspace) -> None:
    live, dead = (work.within("out") / f".stencilc.checkpoint-{who}.partial" for who in "ab")
    dead.touch()
    with live.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        work.run(program('checkpoint "out"'))
    assert live.exists() and not dead.exists()


def test_runs_that_share_a_checkpoint_folder_go_on_and_are_told(work: Workspace) -> None:
    endless = program('while true { checkpoint "../state"; print "." }')
    brief = program('repeat 40 { u += 1; checkpoint "../state" }; save u to "u.npy"')
    with work.within("first").start(endless) as first:
        try:
            first.stdout.readline()
            # A brief run may be over before a busy machine lets the first one notice it.
            with work.within("third").start(endless) as third:
                try:
                    warning = first.stderr.readline()
                finally:
                    third.kill()
            assert warning.startswith("warning: another run writes its checkpoints")
            work.within("second").run(brief)
            assert first.poll() is None
        finally:
            first.terminate()
    assert (np.load(work / "second/u.npy") == 40).all()
