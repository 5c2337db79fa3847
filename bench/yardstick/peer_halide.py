"""Halide with hand schedules: strips in parallel, vectors along the rows, sliding windows.

`candidates` makes one sweep over memory per step. `fused_candidates` chains several steps
in one pipeline (temporal blocking by overlapped strips). Halide has no non-temporal stores.
Halide lists the contiguous axis first; the code below indexes in NumPy's order throughout.
"""

import time
from collections.abc import Iterator, Sequence
from itertools import product
from typing import TypeAlias

import halide as hl
import numpy as np

from solver import Solver, interior, with_halo
from workloads import LBM_OMEGA, LBM_WEIGHTS, WAVE_COEFFICIENTS, Array, Workload, add_up, star

TARGET = hl.get_host_target()
TYPES = {np.float32: hl.Float(32), np.float64: hl.Float(64)}
GUARD = hl.TailStrategy.GuardWithIf
Field: TypeAlias = hl.Func | hl.ImageParam
FUSED = {  # the depths and strips to try; lbm19 has no fused schedule
    "jacobi2d": ((5, 8, 10), (2048, 8192)),
    "heat3d": ((2, 4, 5), (16, 32, 64)),
    "box27": ((2, 4), (16, 32, 64)),
    "wave3d": ((2,), (64, 224)),
    "hdiff": ((2, 4), (48, 192)),
}


def buffer(array: Array, halo: Sequence[int]) -> hl.Buffer:
    result = hl.Buffer(array)
    result.set_min([-h for h in reversed(halo)])
    return result


def total(terms: Iterator[hl.Expr]) -> hl.Expr:
    return sum(terms, next(terms))


class Pipeline:
    """`depth` steps of a workload as one function, scheduled in strips of `strip` along y."""

    def __init__(self, w: Workload, threads: int, depth: int, strip: int) -> None:
        self.w, self.dims = w, len(w.radius)
        self.axes = [hl.Var(name) for name in "xyz"[: self.dims]]
        self.stages: list[hl.Func] = []
        u, prev, self.c = inputs = [hl.ImageParam(TYPES[w.dtype], self.dims) for _ in range(3)]
        for _ in range(depth - 1):
            inside = True
            for i, n, r in zip(self.axes, w.shape, w.radius):
                inside &= (i >= 0) & (i < n) if r else True
            value = hl.likely(self.update(u, prev))
            u, prev = self.stage(hl.select(inside, value, self.real(0))), u
        out = self.inline(self.update(u, prev))
        # A fused wave3d must also hand on its last level but one.
        if w.name == "wave3d" and depth > 1:
            out = self.inline((self.at(out), self.at(u)))
        self.schedule(out, threads, strip)
        self.call = out.compile_to_callable(inputs, TARGET)

    def real(self, value: float) -> hl.Expr:
        return hl.f64(value) if self.w.dtype is np.float64 else hl.f32(value)

    def at(self, f: Field, offset: Sequence[int] = (0, 0, 0)) -> hl.Expr:
        return f[[i + d for i, d in zip(self.axes, offset)][::-1]]

    def inline(self, value: hl.Expr | tuple[hl.Expr, ...]) -> hl.Func:
        f = hl.Func()
        f[self.axes[::-1]] = value
        return f

    def stage(self, value: hl.Expr) -> hl.Func:
        """An intermediate that is kept in a sliding window."""
        self.stages.append(self.inline(value))
        return self.stages[-1]

    def update(self, u: Field, prev: Field) -> hl.Expr:
        at, real = self.at, self.real

        def ring(distance: int, dims: int = self.dims) -> hl.Expr:
            return total(at(u, (*o, 0)) for o in star(dims, distance))

        def smooth(f: Field, axis: int) -> hl.Expr:
            low, high = star(3)[2 * axis : 2 * axis + 2]
            return at(f, low) + at(f, high) + 2 * at(f)

        match self.w.name:
            case "jacobi2d":
                return real(0.25) * ring(1)
            case "heat3d":
                return real(0.4) * at(u) + real(0.1) * ring(1)
            case "box27":  # the weights are (1 2 1)/4 along each axis
                plane = self.stage(smooth(self.inline(smooth(u, 2)), 1))
                return real(1 / 64) * smooth(plane, 0)
            case "wave3d":
                c = WAVE_COEFFICIENTS
                lap = real(3 * c[0]) * at(u) + total(real(c[k]) * ring(k) for k in range(1, 5))
                return 2 * at(u) - at(prev) + at(self.c) * lap
        lap = self.stage(4 * at(u) - ring(1, dims=2))

        def outflow(low: tuple[int, ...], high: tuple[int, ...]) -> hl.Expr:
            f = at(lap, high) - at(lap)
            flux = self.inline(hl.select(f * (at(u, high) - at(u)) > 0, real(0), f))
            return at(flux) - at(flux, low)

        along_x, along_y = outflow((-1, 0, 0), (1, 0, 0)), outflow((0, -1, 0), (0, 1, 0))
        return at(u) - at(self.c) * (along_x + along_y)

    def schedule(self, out: hl.Func, threads: int, strip: int) -> None:
        x, y, *rest = self.axes
        row, task, strips, slabs = self.axes[-1], hl.Var(), hl.Var(), hl.Var()
        lanes = TARGET.natural_vector_size(TYPES[self.w.dtype])
        for axis, n in zip(self.axes, self.w.shape):
            out.bound(axis, 0, n)
        out.split(y, strips, y, min(strip, self.w.size), GUARD)
        out.split(x, slabs, x, -(-self.w.size // threads), GUARD)
        out.reorder(*rest, y, x, strips, slabs).fuse(strips, slabs, task).parallel(task)
        out.vectorize(row, 2 * lanes, GUARD)
        for f in self.stages:
            f.store_at(out, task).compute_at(out, x).fold_storage(x, 2 * self.w.radius[0] + 1)
            f.align_bounds(row, lanes).vectorize(row, lanes, hl.TailStrategy.RoundUp)


class Halide:
    def __init__(self, w: Workload, threads: int, depth: int, strip: int) -> None:
        self.w, self.depth, self.label = w, depth, f"depth={depth} strip={strip}"
        self.halo = [r * depth for r in w.radius]
        if depth > 1:
            self.halo[0] *= 2  # Halide overestimates what the windows' warm-up reads
            lanes = max(8, TARGET.natural_vector_size(TYPES[w.dtype]))
            self.halo[-1] = lanes * depth if w.radius[-1] else 0  # stages cover whole vectors
        self.levels = 2 if w.name == "wave3d" and depth > 1 else 1
        self.c, *self.fields = (
            with_halo(w.shape, self.halo, w.dtype) for _ in range(1 + 2 * self.levels)
        )
        if w.coefficient_range:
            interior(self.c, self.halo)[:] = w.coefficient()
        start = time.perf_counter()
        self.pipeline = Pipeline(w, threads, depth, strip)
        self.compile_seconds = time.perf_counter() - start

    def __str__(self) -> str:
        return self.label

    def reset(self) -> None:
        seed = self.w.seed()
        for field in self.fields:
            interior(field, self.halo)[:] = seed

    def run(self, steps: int) -> None:
        for _ in range(steps // self.depth):
            old, new = self.fields[: self.levels], self.fields[self.levels :]
            # Unfused, wave3d overwrites prev in place; GUARD computes no cell twice.
            inputs = (buffer(a, self.halo) for a in (*self.fields[:2], self.c))
            self.pipeline.call(*inputs, *(hl.Buffer(interior(a, self.halo)) for a in new))
            self.fields = new + old

    def result(self) -> Array:
        return interior(self.fields[0], self.halo)


class HalideLbm:
    def __init__(self, w: Workload) -> None:
        self.w = w
        self.src, self.dst = (
            [with_halo(w.shape, (0, 0, 1), w.dtype) for _ in LBM_WEIGHTS] for _ in range(2)
        )
        start = time.perf_counter()
        n, (x, y, z) = w.size, (hl.Var(name) for name in "xyz")
        inputs = [hl.ImageParam(hl.Float(32), 3) for _ in LBM_WEIGHTS]
        f = {c: p[z - c[2], (y - c[1]) % n, (x - c[0]) % n] for c, p in zip(LBM_WEIGHTS, inputs)}
        rho = total(iter(f.values()))
        velocity = [total(c[i] * f[c] for c in f if c[i]) * (1 / rho) for i in range(3)]
        base = 1 - hl.f32(1.5) * total(v * v for v in velocity)
        collided = []
        for c, weight in LBM_WEIGHTS.items():
            cu = sum((ci * v for ci, v in zip(c, velocity) if ci), hl.f32(0))
            equilibrium = hl.f32(LBM_OMEGA * weight) * rho * (base + cu * (3 + hl.f32(4.5) * cu))
            collided.append(hl.f32(1 - LBM_OMEGA) * f[c] + equilibrium)
        out = hl.Func()
        out[z, y, x] = tuple(collided)
        out.bound(z, 0, n).bound(y, 0, n).bound(x, 0, n).parallel(x).vectorize(z, 8, GUARD)
        self.call = out.compile_to_callable(inputs, TARGET)
        self.compile_seconds = time.perf_counter() - start

    def __str__(self) -> str:
        return "pull"

    def reset(self) -> None:
        density = 1 + 0.01 * self.w.seed()
        for population, weight in zip(self.src, LBM_WEIGHTS.values()):
            population[..., 1:-1] = weight * density

    def run(self, steps: int) -> None:
        for _ in range(steps):
            for population, (*_, cz) in zip(self.src, LBM_WEIGHTS):  # x and y wrap by index
                if cz:
                    ghost, source = (0, -2) if cz > 0 else (-1, 1)
                    population[..., ghost] = population[..., source]
            outputs = (hl.Buffer(a[..., 1:-1]) for a in self.dst)
            self.call(*(buffer(a, (0, 0, 1)) for a in self.src), *outputs)
            self.src, self.dst = self.dst, self.src

    def result(self) -> Array:
        return add_up(a[..., 1:-1].astype(np.float64) for a in self.src) - 1


def candidates(w: Workload, threads: int) -> Iterator[Solver]:
    if w.name == "lbm19":
        yield HalideLbm(w)
        return
    for strip in (8192,) if w.name == "jacobi2d" else (32, 96, 192, 768):
        yield Halide(w, threads, 1, strip)


def fused_candidates(w: Workload, threads: int) -> Iterator[Solver]:
    for depth, strip in product(*FUSED.get(w.name, ((), ()))):
        if w.steps % depth == 0:
            yield Halide(w, threads, depth, strip)
