"""The progress bar of a long call, for terminals and notebooks."""

import sys
import time

# In seconds: before the first drawing, and between two.
DELAY, INTERVAL = 1.0, 0.2
WIDTH, LINE = 24, 78


def is_watched() -> bool:
    """Whether a person is likely to see standard error."""
    return "ipykernel" in sys.modules or bool(getattr(sys.stderr, "isatty", lambda: False)())


class Bar:
    """The native module calls it, and ends each call in which it has done so with `wipe`."""

    def __init__(self) -> None:
        self.is_shown = True
        # The time and the cell updates of the call's first report.
        self.first: tuple[float, int] | None = None
        self.drawn = 0.0

    def show(self, cell_updates: int, iterations: int | None, total: int | None) -> None:
        now = time.monotonic()
        self.first = self.first or (now, cell_updates)
        seconds = now - self.first[0]
        if seconds <= DELAY or now - self.drawn < INTERVAL or not self.is_shown:
            return
        text = f"{(cell_updates - self.first[1]) / seconds / 1e6:.1f} Mcells/s"
        if iterations is not None and total:
            filled = WIDTH * iterations // total
            text = f"[{'#' * filled:.<{WIDTH}}] iteration {iterations} of {total}, {text}"
        elif iterations is not None:
            text = f"iteration {iterations}, {text}"
        self.drawn = now
        print(f"\r{text:{LINE}}", end="", file=sys.stderr, flush=True)

    def wipe(self) -> None:
        if self.drawn:
            print(f"\r{'':{LINE}}\r", end="", file=sys.stderr, flush=True)
        self.first, self.drawn = None, 0.0
