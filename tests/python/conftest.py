"""Runs the binary that STENCILC names, and the Python module beside it, in a temporary folder."""

import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("STENCILC", ROOT / "target/debug/stencilc")).resolve()

LINK = [ROOT / "scripts/link-python", BINARY.parent]
os.environ["PYTHONPATH"] = subprocess.check_output(LINK, text=True).strip()
sys.path.insert(0, os.environ["PYTHONPATH"])
CACHES = tempfile.TemporaryDirectory()
os.environ["XDG_CACHE_HOME"] = CACHES.name

OPEN_MPI = (ROOT / "tests/open-mpi.env").read_text().splitlines()
ENVIRONMENT = os.environ | dict(line.split("=") for line in OPEN_MPI if "=" in line)


def launched(command, ranks, mpi="openmpi"):
    if ranks == 1:
        return command
    launcher = shutil.which(f"mpirun.{mpi}") or mpi == "openmpi" and shutil.which("mpirun")
    if not launcher:
        pytest.skip(f"there is no mpirun of {mpi}")
    options = ["--oversubscribe", "--bind-to", "none"] if mpi == "openmpi" else []
    return [launcher, *options, "-n", str(ranks), *command]


class Workspace:
    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self.folder = folder

    def __truediv__(self, name):
        return self.folder / name

    def within(self, name):
        return Workspace(self.folder / name)

    def start(self, program, *flags, ranks=1, device="cpu", disk=None, variables=None, wrapper=()):
        """`disk` limits the size of a file, which makes writes fail as on a full disk.

        `wrapper` is a command that starts each rank."""
        (self / "main.stn").write_text(program)
        command = [
            *wrapper,
            BINARY,
            "run",
            "main.stn",
            "--quiet",
            "--threads",
            "1",
            "--device",
            device,
        ]
        command = launched(command, ranks)
        if device == "cuda":
            command = [ROOT / "scripts/with-simulator", *command]
        if disk:
            limit = f'ulimit -f {disk // 1024}; exec "$@"'
            command = ["bash", "-c", limit, "bash", *command]
        return subprocess.Popen(
            [*command, *flags],
            cwd=self.folder,
            env=ENVIRONMENT | (variables or {}),
            text=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )

    def finish(self, *arguments, **options):
        with self.start(*arguments, **options) as process:
            try:
                output, errors = process.communicate(timeout=300)
            finally:
                process.terminate()
        return process.returncode, output, errors

    def run(self, *arguments, **options):
        """What a run prints."""
        status, output, errors = self.finish(*arguments, **options)
        assert status == 0, errors
        return output

    def fail(self, *arguments, **options):
        """The message of a run that fails."""
        status, _, errors = self.finish(*arguments, **options)
        assert status == 1, errors
        return errors

    def execute(self, *command, ranks=1, mpi="openmpi", variables=None, status=0):
        """What any other command prints."""
        done = subprocess.run(
            launched(command, ranks, mpi),
            cwd=self.folder,
            env=ENVIRONMENT | (variables or {}),
            text=True,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=300,
            check=False,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout if status == 0 else done.stderr

    def python(self, script, wrapper=(), **options):
        (self / "script.py").write_text(textwrap.dedent(script))
        return self.execute(*wrapper, sys.executable, "script.py", **options)

    def files(self):
        """All files but the program, hidden ones too, with their contents."""
        paths = (path for path in self.folder.rglob("*") if path.is_file())
        return {
            str(path.relative_to(self.folder)): path.read_bytes()
            for path in paths
            if path.name != "main.stn"
        }


@pytest.fixture
def work(tmp_path):
    return Workspace(tmp_path)
