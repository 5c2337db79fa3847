"""Runs the binary that STENCILC names, on programs in a temporary folder."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("STENCILC", ROOT / "target/debug/stencilc")).resolve()

OPEN_MPI = (ROOT / "tests/open-mpi.env").read_text().splitlines()
ENVIRONMENT = os.environ | dict(line.split("=") for line in OPEN_MPI if "=" in line)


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
        if ranks > 1:
            launcher = shutil.which("mpirun.openmpi") or shutil.which("mpirun")
            if not launcher:
                pytest.skip("there is no mpirun")
            command = [launcher, "--oversubscribe", "--bind-to", "none", "-n", str(ranks), *command]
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
