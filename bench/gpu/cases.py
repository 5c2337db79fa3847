"""The workloads of bench/programs at sizes for a GPU: each field takes about a gigabyte."""

import math
from dataclasses import dataclass
from itertools import product

# Those of lbm19, in the order that kernels.cu uses.
VELOCITIES = [c for c in product((-1, 0, 1), repeat=3) if 0 in c]
WEIGHTS = [(1 / 3, 1 / 18, 1 / 36)[sum(map(abs, c))] for c in VELOCITIES]
# The read-only field is a + b*seed.
COEFFICIENTS = {"wave3d": (0.05, 0.05), "hdiff": (0.02, 0.01)}


@dataclass(frozen=True)
class Case:
    name: str
    element_bytes: int
    accesses: int  # the values that a step must read or write for each cell
    size: int
    steps: int = 240

    @property
    def shape(self) -> tuple[int, ...]:
        n = self.size
        return {"jacobi2d": (n, n), "hdiff": (n, n, 64)}.get(self.name, (n, n, n))

    def rate(self, seconds: float) -> float:
        """Millions of cell updates per second."""
        return math.prod(self.shape) * self.steps / seconds / 1e6

    def roofline(self, bytes_per_second: float) -> float:
        """The highest rate of one step per pass over memory."""
        return bytes_per_second / (self.accesses * self.element_bytes) / 1e6

    def checksums_agree(self, first: float, second: float) -> bool:
        """Compares root mean squares. Rounding errors may add up from step to step."""
        first, second = (math.sqrt(total / math.prod(self.shape)) for total in (first, second))
        per_step = 1e-7 if self.element_bytes == 4 else 1e-13
        # The programs print ten digits, and a rounding error can trip the limiter of hdiff.
        share = 1e-6 if self.name == "hdiff" else 1e-9
        return math.isclose(first, second, rel_tol=share, abs_tol=per_step * (self.steps + 2))


@dataclass(frozen=True)
class Result:
    rate: float | None  # None if nothing was timed
    checksum: float


CASES = {
    case.name: case
    for case in (
        Case("jacobi2d", 4, 2, 16384),
        Case("heat3d", 8, 2, 512),
        Case("box27", 8, 2, 512),
        Case("wave3d", 4, 4, 640),
        Case("hdiff", 8, 3, 1536),
        Case("lbm19", 4, 38, 256),
    )
}
REPEATS = 3
