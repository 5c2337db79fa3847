"""The benchmark workloads: sizes, initial data and a plain NumPy reference for each.

Every cell is updated, the last axis is contiguous, and reads outside the grid give 0
(lbm19 is periodic). Values stay far from the denormal range, so flushing is immaterial.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import product

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating]

BOX_OFFSETS = list(product((-1, 0, 1), repeat=3))
WAVE_COEFFICIENTS = (-205 / 72, 8 / 5, -1 / 5, 8 / 315, -1 / 560)
LBM_OMEGA = 1.6
LBM_WEIGHTS = {c: (1 / 3, 1 / 18, 1 / 36)[np.count_nonzero(c)] for c in BOX_OFFSETS if 0 in c}


@dataclass(frozen=True)
class Workload:
    name: str
    dtype: type[np.floating]
    size: int
    steps: int
    radius: tuple[int, ...]  # how far one step reads along each axis
    coefficient_range: tuple[float, float] | None = None  # (a, b) of the field a + b*seed

    @property
    def shape(self) -> tuple[int, ...]:
        if self.name == "hdiff":
            return (self.size, self.size, 64)
        return (self.size,) * len(self.radius)

    def resized(self, size: int | None, steps: int | None) -> "Workload":
        return replace(self, size=size or self.size, steps=steps or self.steps)

    def seed(self) -> Array:
        """((7x + 13y + 29z) % 64) / 64, exact in either precision."""
        axes = np.indices(self.shape, sparse=True)
        terms = ((k * i % 64).astype(np.uint8) for k, i in zip((7, 13, 29), axes))
        total: NDArray[np.uint8] = reduce(np.add, terms)
        return (total % 64).astype(self.dtype) / 64

    def coefficient(self) -> Array:
        """The stored read-only field: m of wave3d, k of hdiff."""
        assert self.coefficient_range is not None
        a, b = self.coefficient_range
        return a + b * self.seed()

    def reference(self) -> Array:
        """The result field after `steps` steps: u, or density - 1 for lbm19."""
        return _REFERENCES[self.name](self)


WORKLOADS = {
    w.name: w
    for w in (
        Workload("jacobi2d", np.float32, 8192, 40, (1, 1)),
        Workload("heat3d", np.float64, 384, 20, (1, 1, 1)),
        Workload("box27", np.float64, 384, 20, (1, 1, 1)),
        Workload("wave3d", np.float32, 448, 20, (4, 4, 4), (0.05, 0.05)),
        Workload("hdiff", np.float64, 768, 20, (2, 2, 0), (0.02, 0.01)),
        Workload("lbm19", np.float32, 192, 20, (1, 1, 1)),
    )
}


def checksum(result: Array) -> float:
    """The sum of squares, in float64.

    The field's mean dominates it, above all for lbm19, where it shows little more than
    conservation of mass. To test correctness, compare with `Workload.reference` by cell.
    """
    return float(sum(np.square(plane, dtype=np.float64).sum() for plane in result))


def add_up(terms: Iterable[Array]) -> Array:
    """The sum from the left of one or more arrays."""
    return reduce(np.add, terms)


def star(dims: int, distance: int = 1) -> list[tuple[int, ...]]:
    """The offsets of the 2*dims neighbours at `distance` along the axes."""
    return [
        tuple(d if i == axis else 0 for i in range(dims))
        for axis in range(dims)
        for d in (-distance, distance)
    ]


def _at(u: Array, offset: tuple[int, ...]) -> Array:
    """u[index + offset], zero outside the grid."""
    padded = np.pad(u, [(max(-d, 0), max(d, 0)) for d in offset])
    return padded[tuple(slice(max(d, 0), max(d, 0) + n) for d, n in zip(offset, u.shape))]


def _neighbours(u: Array, distance: int = 1) -> Array:
    return add_up(_at(u, offset) for offset in star(u.ndim, distance))


def _iterate(step: Callable[[Array], Array], w: Workload) -> Array:
    u = w.seed()
    for _ in range(w.steps):
        u = step(u)
    return u


def _jacobi2d(u: Array) -> Array:
    return 0.25 * _neighbours(u)


def _heat3d(u: Array) -> Array:
    return u + 0.1 * (_neighbours(u) - 6 * u)


def _box27(u: Array) -> Array:
    return add_up(_at(u, o) / (8 << np.count_nonzero(o)) for o in BOX_OFFSETS)


def _wave3d(w: Workload) -> Array:
    c, m = WAVE_COEFFICIENTS, w.coefficient()
    u = prev = w.seed()
    for _ in range(w.steps):
        lap = 3 * c[0] * u + sum(c[k] * _neighbours(u, k) for k in range(1, 5))
        u, prev = 2 * u - prev + m * lap, u
    return u


def _hdiff(w: Workload) -> Array:
    k, u = w.coefficient(), w.seed()
    east, west, north, south = (1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0)
    for _ in range(w.steps):
        v = np.pad(u, ((2, 2), (2, 2), (0, 0)))
        lap = 4 * v - (_at(v, east) + _at(v, west) + _at(v, north) + _at(v, south))
        fx, fy = _at(lap, east) - lap, _at(lap, north) - lap
        fx[fx * (_at(v, east) - v) > 0] = 0
        fy[fy * (_at(v, north) - v) > 0] = 0
        u = u - k * (fx - _at(fx, west) + fy - _at(fy, south))[2:-2, 2:-2]
    return u


def _lbm19(w: Workload) -> Array:
    f = {c: weight * (1 + 0.01 * w.seed()) for c, weight in LBM_WEIGHTS.items()}
    for _ in range(w.steps):
        f = {c: np.roll(f[c], c, axis=(0, 1, 2)) for c in f}
        rho = sum(f.values())
        velocity = [sum(c[i] * f[c] for c in f) / rho for i in range(3)]
        speed2 = sum(v * v for v in velocity)
        for c, weight in LBM_WEIGHTS.items():
            cu = sum(ci * v for ci, v in zip(c, velocity))
            equilibrium = weight * rho * (1 + 3 * cu + 4.5 * cu * cu - 1.5 * speed2)
            f[c] += LBM_OMEGA * (equilibrium - f[c])
    return add_up(population.astype(np.float64) for population in f.values()) - 1


_REFERENCES: dict[str, Callable[[Workload], Array]] = {
    "jacobi2d": partial(_iterate, _jacobi2d),
    "heat3d": partial(_iterate, _heat3d),
    "box27": partial(_iterate, _box27),
    "wave3d": _wave3d,
    "hdiff": _hdiff,
    "lbm19": _lbm19,
}
