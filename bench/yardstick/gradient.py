"""The table of gradients: fwi.stn against Devito's adjoint, and with little memory."""

import sys

from applications import FOLDER, RUNS, WARMING_RUNS, best, measure
from ours import Run, markdown, run_repeatedly

STEPS, ROUNDS = 800, 3
TAPE_BYTES = 1024 * 512 * 4 * STEPS


def table(threads: int) -> str:
    text, row = (FOLDER / "fwi.stn").read_text(), measure("fwi", threads, None)

    plain = f"--threads {threads}"
    options, count = f"{plain} --gradient-memory {TAPE_BYTES // 10}", WARMING_RUNS + RUNS
    # The machine's speed drifts, so the two budgets take turns.
    rounds = [[run_repeatedly(text, it, count) for it in (plain, options)] for _ in range(ROUNDS)]
    ample, tight = (max(side, key=best) for side in zip(*rounds, strict=True))
    if tight[0].number("checksum") != row.runs[0].number("checksum"):
        sys.exit("error: fwi: the budget changes the checksum")
    longer = run_repeatedly(text, f"{options} -D steps={10 * STEPS}", WARMING_RUNS + 1)

    def line(name: str, runs: list[Run], over_peer: str = "", slowing: str = "") -> list[str]:
        peak = max(run.peak_bytes for run in runs)
        return [name, f"{best(runs):.4g}", over_peer, slowing, f"{peak / 1e6:.0f}"]

    def slowed(name: str, runs: list[Run]) -> list[str]:
        return line(name, runs, slowing=f"{best(ample) / best(runs):.2f}")

    budget = f"a budget of {TAPE_BYTES / 1e7:.0f} MB"
    lines = [
        ["Devito", f"{row.peer_rate:.4g}", "", "", f"{row.peer_bytes / 1e6:.0f}"],
        line("stencilc", row.runs, over_peer=f"{row.ratio:.2f}"),
        slowed("again, in turns with the next", ample),
        slowed(f"with {budget}, a tenth", tight),
        slowed(f"with {budget}, and ten times the steps", longer),
    ]
    return markdown(
        ["fwi", "rate", "over Devito", "time per step, over the default", "peak MB"], lines
    )
