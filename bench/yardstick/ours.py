"""Runs stencilc for the benchmarks. The variable STENCILC names the binary."""

import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SETTINGS = (ROOT / "tests/open-mpi.env").read_text().splitlines()
OPEN_MPI = dict(line.split("=") for line in SETTINGS if "=" in line)


@dataclass(frozen=True)
class Run:
    printed: str
    seconds_to_first_line: float
    peak_bytes: int

    def number(self, label: str) -> float:
        match = re.search(rf"{label} (\S+)", self.printed)
        if not match:
            sys.exit(f"error: no {label} in {self.printed!r}")
        return float(match[1])

    @property
    def rate(self) -> float:
        return self.number("mcells_per_s")


def workload_text(name: str) -> str:
    return (ROOT / "bench" / "programs" / f"{name}.stn").read_text()


def run_repeatedly(text: str, options: str, count: int, ranks: int = 1) -> list[Run]:
    return run_in_turns([(text, options, ranks)], count)[0]


def run_in_turns(cases: list[tuple[str, str, int]], count: int) -> list[list[Run]]:
    """Each case is a program, its options and its ranks. They take turns, as the machine's speed
    drifts. A case's first run has an empty tuning cache, which its others inherit."""

    def run_case(folder: Path, text: str, options: str, ranks: int) -> Run:
        folder.mkdir(exist_ok=True)
        program = folder / "program.stn"
        program.write_text(text)
        launcher = ["mpirun", "-n", str(ranks)] if ranks > 1 else []
        command = [*launcher, os.environ["STENCILC"], "run", str(program), "--device", "cpu"]
        environment = os.environ | OPEN_MPI | {"XDG_CACHE_HOME": str(folder)}
        return run([*command, "--quiet", *options.split()], environment)

    with tempfile.TemporaryDirectory() as scratch:
        rounds = [
            [run_case(Path(scratch, str(number)), *case) for number, case in enumerate(cases)]
            for _ in range(count)
        ]
    return [list(runs) for runs in zip(*rounds, strict=True)]


def run(command: list[str], environment: dict[str, str]) -> Run:
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        assert process.stdout is not None
        first = process.stdout.readline()
        seconds = time.perf_counter() - start
        printed = first + process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        sys.exit(f"error: exit status {process.returncode} from {' '.join(command)}")
    return Run(printed, seconds, usage.ru_maxrss * 1024)


def markdown(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
