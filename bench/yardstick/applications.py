"""The table of whole solvers: the programs in bench/applications against their peers."""

import json
import math
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from ours import ROOT, Run, markdown, run_in_turns, run_repeatedly, workload_text

FOLDER = ROOT / "bench" / "applications"
SOLVERS = ["nas_mg", "shot", "sphere", "weno", "cg", "advect"]
WARMING_RUNS, RUNS = 2, 3
# Against a peer stencilc gets no more runs than that has. Against itself, more make a steadier ratio.
TURNS = 9


@dataclass(frozen=True)
class Row:
    runs: list[Run]
    on_ranks: list[Run]
    start: Run
    peer_rate: float
    peer_bytes: int

    @property
    def rate(self) -> float:
        return best(self.runs[: WARMING_RUNS + RUNS])

    @property
    def ratio(self) -> float:
        return self.rate / self.peer_rate


def best(runs: list[Run]) -> float:
    return max(run.rate for run in runs[WARMING_RUNS:])


def measure(name: str, threads: int, npb: Path | None) -> Row:
    print(f"{name}: stencilc", file=sys.stderr)
    text, count = (FOLDER / f"{name}.stn").read_text(), WARMING_RUNS + TURNS
    announced = re.sub(r"(?m)^run \{$", 'run {\n  print "begun"', text)
    [start] = run_repeatedly(announced, f"--threads {threads}", 1)
    cases = [(text, "--threads 1", threads), (text, f"--threads {threads}", 1)]
    on_ranks, runs = run_in_turns(cases, count)
    print(f"{name}: peer", file=sys.stderr)
    command = [sys.executable, str(FOLDER / "time_peer.py"), name, "--threads", str(threads)]
    command += ["--npb", str(npb)] if npb else []
    process = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if process.returncode != 0:
        sys.exit(f"error: the peer of {name} failed")
    peer = json.loads(process.stdout.splitlines()[-1])
    ours, *others = {run.number("checksum") for run in runs + on_ranks}
    if others or not math.isclose(ours, peer["checksum"], rel_tol=peer["tolerance"]):
        sys.exit(f"error: {name}: the checksum is {[ours, *others]}, not {peer['checksum']}")
    return Row(runs, on_ranks, start, peer["mcells_per_s"], peer["peak_bytes"])


def table(names: list[str], threads: int, npb: Path | None) -> str:
    if "nas_mg" in names and npb is None:
        print("nas_mg: skipped, as its peer needs --npb", file=sys.stderr)
    rows = {name: measure(name, threads, npb) for name in names if npb or name != "nas_mg"}
    lines = [
        [
            name,
            *(f"{rate:.4g}" for rate in (row.rate, row.runs[0].rate, row.peer_rate)),
            f"{row.ratio:.2f}",
            f"{best(row.on_ranks) / best(row.runs):.2f}",
            f"{max(run.peak_bytes for run in row.runs) / 1e6:.0f} / {row.peer_bytes / 1e6:.0f}",
            f"{row.start.seconds_to_first_line:.2f}",
        ]
        for name, row in rows.items()
    ]
    if rows:
        mean = geometric_mean(row.ratio for row in rows.values())
        lines.append(["geometric mean", "", "", "", f"{mean:.2f}", "", "", ""])
    header = ["solver", "stencilc", "cold", "peer", "stencilc / peer", "ranks / threads"]
    return markdown([*header, "peak MB, ours / peer", "first step, s"], lines)


def in_a_plane(shot: str) -> str:
    """The shot without its y axis, on a grid of about as many cells."""
    for old, new in [
        ("param n = 256", "param n = 4096"),
        ("n**3", "n**2"),
        (", y: n", ""),
        ("(h, h, h)", "(h, h)"),
        ("[x, y, z]", "[x, z]"),
        (" * cos(y / 7)", ""),
        (" + ramp(y)", ""),
        (", y ~ ry", ""),
        (", y ~ n/2 - 0.4", ""),
    ]:
        shot = shot.replace(old, new)
    return shot


def without_points(shot: str) -> str:
    return re.sub(r"(?m)^.*u\[x ~.*$", "", shot)


def variants(threads: int) -> str:
    """Programs against a close relative of theirs."""
    shot, lattice = (FOLDER / "shot.stn").read_text(), workload_text("lbm19")
    pairs = {
        f"shot in {name}, over the same without source and receivers": (
            text,
            without_points(text),
        )
        for name, text in [("3-D", shot), ("2-D", in_a_plane(shot))]
    }
    # Without a source all cells stay 0. A pulse has a front too, and so the same subnormals.
    pulse = "  u[x ~ n/2 + 0.3, y ~ n/2 - 0.4, z ~ layer + 2.7] += ricker(0)\n  let start"
    pairs["shot in 3-D, over a wave from one pulse, without source and receivers"] = (
        shot,
        without_points(shot).replace("  let start", pulse),
    )
    pairs["lbm19 stored as `f16`, over `f32`"] = (lattice.replace("f32[19]", "f16[19]"), lattice)
    lines = []
    for name, texts in pairs.items():
        cases = [(text, f"--threads {threads}", 1) for text in texts]
        rate, other = map(best, run_in_turns(cases, WARMING_RUNS + TURNS))
        lines.append([name, f"{rate:.4g} / {other:.4g}", f"{rate / other:.2f}"])
    return markdown(["variant", "rates", "ratio"], lines)
