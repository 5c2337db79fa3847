"""Devito: OpenMP, `advanced` optimisation, block shapes from its aggressive autotuner.

lbm19 is left out: Devito has neither periodic boundaries nor lattice fields.
"""

import time
from collections.abc import Iterator
from typing import Self, cast

import devito as dv
import numpy as np
import sympy as sp
from devito.data.allocators import AbstractMemoryAllocator
from devito.symbolics import InlineIf

import formulas
from solver import CACHE_LINE, Solver, zeros
from workloads import Array, Workload

dv.configuration["language"] = "openmp"
dv.configuration["log-level"] = "ERROR"


class SharedAllocator(AbstractMemoryAllocator):
    """Gives Devito the same huge pages as the other peers."""

    def alloc(self, shape: tuple[int, ...], dtype: type, padding: int = 0) -> tuple[Array, None]:
        return zeros(shape, dtype), None

    def free(self, *args: object) -> None:
        pass


class Select(InlineIf):
    """C's `?:`. Devito's rewrites pass `evaluate`, which InlineIf and Piecewise reject."""

    def __new__(cls, *args: sp.Basic, evaluate: bool = False) -> Self:
        return cast(Self, super().__new__(cls, *args))


class Devito:
    def __init__(self, w: Workload, threads: int) -> None:
        self.w, self.latest = w, 0
        start = time.perf_counter()
        grid = dv.Grid(shape=w.shape, dtype=w.dtype)
        line = CACHE_LINE // np.dtype(w.dtype).itemsize
        row_halo = (line, line) if w.radius[-1] else (0, 0)  # keeps the rows aligned
        halo = (*((r, r) for r in w.radius[:-1]), row_halo)
        common = {"grid": grid, "space_order": max(w.radius), "allocator": SharedAllocator()}
        # Two time buffers, so wave3d overwrites prev in place.
        self.u = u = dv.TimeFunction(
            name="u", time_order=1, save=dv.Buffer(2), halo=((0, 0), *halo), **common
        )
        c = dv.Function(name="c", halo=halo, **common)

        def at(offset: tuple[int, ...]) -> sp.Expr:
            return u[(grid.stepping_dim, *(d + o for d, o in zip(grid.dimensions, offset)))]

        update = formulas.update(w, at, u.forward, c, Select)
        options = {"blockinner": grid.dim == 2}
        self.operator = dv.Operator(dv.Eq(u.forward, update), opt=("advanced", options))
        _ = self.operator.cfunction  # compiles
        self.compile_seconds = time.perf_counter() - start

        if w.coefficient_range:
            c.data[:] = w.coefficient()
        self.arguments = {"nthreads": threads}
        if grid.dim == 2:  # bands of whole rows; unblocked, the threads take alternate rows
            self.arguments |= {"x0_blk0_size": min(128, w.size), "y0_blk0_size": w.size}
        else:
            self.reset()
            self.operator.apply(time_M=4, autotune=("aggressive", "destructive"), nthreads=threads)
            self.arguments |= self.operator._state["autotuning"][-1].get("tuned", {})

    def __str__(self) -> str:
        return str(self.arguments)

    def reset(self) -> None:
        self.u.data[:] = self.w.seed()

    def run(self, steps: int) -> None:
        self.operator.apply(time_m=0, time_M=steps - 1, **self.arguments)
        self.latest = steps % 2

    def result(self) -> Array:
        return np.asarray(self.u.data[self.latest])


def candidates(w: Workload, threads: int) -> Iterator[Solver]:
    if w.name != "lbm19":
        yield Devito(w, threads)
