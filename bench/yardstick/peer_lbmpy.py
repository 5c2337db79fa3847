"""lbmpy: two-field pull streaming or an in-place pattern, ghost copies included in the time."""

import time
from collections.abc import Iterator
from itertools import chain

import lbmpy
import numpy as np
import pystencils as ps
from lbmpy.advanced_streaming import (
    get_accessor,
    get_communication_slices,
    get_timesteps,
    is_inplace,
)

from peer_pystencils import kernel_config
from solver import Solver, with_halo
from workloads import LBM_OMEGA, LBM_WEIGHTS, Array, Workload, add_up

STENCIL = lbmpy.LBStencil(lbmpy.Stencil.D3Q19)


class Lbmpy:
    def __init__(self, w: Workload, threads: int, pattern: str) -> None:
        self.w, self.pattern = w, pattern
        split = not is_inplace(pattern)  # split loops make non-temporal stores pay
        self.src = self._populations()
        self.dst = self.src if is_inplace(pattern) else self._populations()
        self.phases, self.done = get_timesteps(pattern), 0

        start = time.perf_counter()
        self.field, dst = (
            ps.Field.create_from_numpy_array(name, self.src, index_dimensions=1)
            for name in ("src", "dst")
        )
        optimisation = lbmpy.LBMOptimisation(
            symbolic_field=self.field, symbolic_temporary_field=dst, split=split, cse_global=True
        )
        self.kernels = [
            lbmpy.create_lb_function(
                lbm_config=lbmpy.LBMConfig(
                    stencil=STENCIL,
                    method=lbmpy.Method.SRT,
                    relaxation_rate=LBM_OMEGA,
                    compressible=True,
                    zero_centered=False,
                    continuous_equilibrium=False,  # the textbook polynomial
                    streaming_pattern=pattern,
                    timestep=phase,
                ),
                lbm_optimisation=optimisation,
                config=kernel_config(w, threads, streaming=split),
            )
            for phase in self.phases
        ]
        self.compile_seconds = time.perf_counter() - start
        self.ghosts = [
            list(chain(*get_communication_slices(STENCIL, None, pattern, phase).values()))
            for phase in self.phases
        ]

    def __str__(self) -> str:
        return f"lbmpy {self.pattern}"

    def _populations(self) -> Array:
        """Indexed [x, y, z, q], stored population by population."""
        array = with_halo((STENCIL.Q, *self.w.shape), (0, 1, 1, 1), self.w.dtype)
        return np.moveaxis(array, 0, -1)

    def _written(self) -> Iterator[Array]:
        """Where the latest step left each post-collision population."""
        accessor = get_accessor(self.pattern, self.phases[self.done % len(self.phases)])
        for access in accessor.write(self.field, STENCIL):
            cells = (slice(1 + o, 1 + o + self.w.size) for o in access.offsets)
            yield self.src[(*cells, *access.index)]

    def reset(self) -> None:
        self.done, density = 0, 1 + 0.01 * self.w.seed()
        for direction, population in zip(STENCIL, self._written()):
            population[:] = LBM_WEIGHTS[direction] * density

    def run(self, steps: int) -> None:
        for _ in range(steps):
            for source, ghost in self.ghosts[self.done % len(self.phases)]:
                self.src[ghost] = self.src[source]
            self.done += 1
            self.kernels[self.done % len(self.phases)](src=self.src, dst=self.dst)
            self.src, self.dst = self.dst, self.src

    def result(self) -> Array:
        return add_up(population.astype(np.float64) for population in self._written()) - 1


def candidates(w: Workload, threads: int) -> Iterator[Solver]:
    for pattern in ("pull", "aa", "esotwist"):
        yield Lbmpy(w, threads, pattern)
