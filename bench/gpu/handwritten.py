"""Runs the kernels of kernels.cu, with nothing but the driver and Python's own library."""

import math
from contextlib import ExitStack
from ctypes import Structure, c_double, c_int, c_uint64

from cases import COEFFICIENTS, REPEATS, WEIGHTS, Case, Result
from libcuda import Gpu

# Along z and y. Those of other kernels are 32 by 8.
THREADS = {"jacobi2d": (128, 1), "wave3d": (16, 16), "lbm19": (128, 1)}
MARCHES = (8, 16, 32, 64, 128)
BORDER = 4
HELPER_THREADS = 128


class Grid(Structure):
    _fields_ = tuple((name, c_int) for name in ("nx", "ny", "nz", "row", "plane", "march"))


def blocks_for(cells: int, per_block: int) -> int:
    return -(-cells // per_block)


class Solver(ExitStack):
    """One workload's fields on the GPU, which are freed at the end of a `with`."""

    def __init__(self, gpu: Gpu, case: Case) -> None:
        super().__init__()
        self.gpu, self.case = gpu, case
        nx, ny, nz = case.shape if len(case.shape) == 3 else (case.size, 1, case.size)
        size = case.element_bytes
        if case.name == "lbm19":
            self.components, self.lanes = len(WEIGHTS), 1
            row, plane, first, cells = nz, ny * nz, 0, len(WEIGHTS) * nx * ny * nz
        else:
            # Rows begin at multiples of 128 bytes, and the border holds whole blocks of wave3d.
            self.components, self.lanes = 1, 16 // size
            row = blocks_for(nz, 64) * 64 + 128 // size
            plane = row * (blocks_for(ny, 16) * 16 + BORDER if len(case.shape) == 3 else 1)
            first = (BORDER + 1) * plane
            cells = nx * plane + 2 * first
        self.grid = Grid(nx, ny, nz, row, plane, 1)
        count = 3 if case.name in COEFFICIENTS else 2
        starts = [self.enter_context(gpu.zeroes(cells * size)) for _ in range(count)]
        self.fields = [start + first * size for start in starts]

    def helper(self, name: str, field: int, *arguments: object) -> None:
        kernel, blocks = f"{name}{self.case.element_bytes}", (self.grid.nx, 1, 1)
        threads = (HELPER_THREADS, 1, 1)
        self.gpu.launch(kernel, blocks, threads, self.grid, c_uint64(field), *arguments)

    def fill(self, field: int, base: float, slope: float, scale: float = 1) -> None:
        z_factor = c_int(29 if len(self.case.shape) == 3 else 13)
        self.helper("fill", field, z_factor, c_double(base), c_double(slope), c_double(scale))

    def reset(self) -> None:
        if self.case.name == "lbm19":
            population = self.grid.nx * self.grid.plane * self.case.element_bytes
            for q, weight in enumerate(WEIGHTS):
                self.fill(self.fields[0] + q * population, 1, 0.01, weight)
            return
        for field in self.fields[:2]:
            self.fill(field, 0, 1)
        for field in self.fields[2:]:
            self.fill(field, *COEFFICIENTS[self.case.name])

    def run(self) -> None:
        grid, (along_z, along_y) = self.grid, THREADS.get(self.case.name, (32, 8))
        blocks = (
            blocks_for(grid.nz, along_z * self.lanes),
            blocks_for(grid.ny, along_y),
            blocks_for(grid.nx, grid.march),
        )
        for _ in range(self.case.steps):
            fields = map(c_uint64, self.fields)
            self.gpu.launch(self.case.name, blocks, (along_z, along_y, 1), grid, *fields)
            self.fields[:2] = self.fields[1::-1]

    def marches(self) -> tuple[int, ...]:
        return (1,) if self.case.name == "lbm19" else MARCHES

    def checksum(self) -> float:
        size, mean = self.grid.nx * HELPER_THREADS * 8, c_double(self.case.name == "lbm19")
        with self.gpu.zeroes(size) as sums:
            self.helper("add_squares", self.fields[0], c_int(self.components), mean, c_uint64(sums))
            return math.fsum(memoryview(self.gpu.read(sums, size)).cast("d"))


def measure(gpu: Gpu, case: Case, timed: bool) -> Result:
    """The time is the best of all lengths of march."""
    with Solver(gpu, case) as solver:
        if not timed:
            solver.grid.march = solver.marches()[0]
            solver.reset()
            solver.run()
            return Result(None, solver.checksum())
        times = []
        for march in solver.marches() * REPEATS:
            solver.grid.march = march
            solver.reset()
            times.append(gpu.seconds(solver.run))
        return Result(case.rate(min(times)), solver.checksum())


def copy_bandwidth(gpu: Gpu, size: int = 1 << 30) -> float:
    """Bytes read and written per second, by the faster of a kernel and the driver's own copy."""
    with gpu.zeroes(size) as source, gpu.zeroes(size) as target:
        # Real data, in case the memory is quicker with zeroes.
        planes, plane = size >> 20, 1 << 18
        grid, seed = Grid(planes, 1, plane, plane, plane, 1), map(c_double, (0.1, 1, 1))
        threads = (HELPER_THREADS, 1, 1)
        gpu.launch("fill4", (planes, 1, 1), threads, grid, c_uint64(source), c_int(29), *seed)
        ends = c_uint64(source), c_uint64(target)

        def by_kernel() -> None:
            for _ in range(20):
                gpu.launch("copy", (size // (256 * 16), 1, 1), (256, 1, 1), *ends)

        def by_driver() -> None:
            for _ in range(20):
                gpu.copy(source, target, size)

        return 20 * 2 * size / min(map(gpu.seconds, [by_kernel, by_driver] * REPEATS))
