"""The table of gradients: fwi.stn against Devito's adjoint, and with little memory."""

import sys

from applications import FOLDER, RUNS, WARMING_RUNS, best, measure
from ours import Run, markdown, run_repeatedly

STEPS = 800
TAPE_BYTES = 1024 * 512 * 4 * STEPS


def table(threads: int) -> str:
    text, row = (FOLDER / "fwi.stn").read_text(), measure("fwi", threads, None)

    def line(name: str, runs: list[Run]) -> list[str]:
        rate, peak = best(runs), max(run.peak_bytes for run in runs)
        return [
            name,
            f"{rate:.4g}",
            f"{rate / row.peer_rate:.2f}",
            f"{best(row.runs) / rate:.2f}",
            f"{peak / 1e6:.0f}",
        ]

    options, count = (
        f"--threads {threads} --gradient-memory {TAPE_BYTES // 10}",
        WARMING_RUNS + RUNS,
    )
    tight = run_repeatedly(text, options, count)
    if tight[0].number("checksum") != row.runs[0].number("checksum"):
        sys.exit("error: fwi: the budget changes the checksum")
    longer = run_repeatedly(text, f"{options} -D steps={10 * STEPS}", WARMING_RUNS + 1)
    budget = f"a budget of {TAPE_BYTES / 1e7:.0f} MB"
    lines = [
        ["Devito", f"{row.peer_rate:.4g}", "", "", f"{row.peer_bytes / 1e6:.0f}"],
        line("stencilc", row.runs),
        line(f"with {budget}, a tenth", tight),
        line(f"with {budget}, and ten times the steps", longer),
    ]
    return markdown(
        ["fwi", "rate", "over Devito", "time per step, over the default", "peak MB"], lines
    )
