"""The workloads in JAX, with the whole loop compiled. Prints one's result as a line of JSON.

It runs in a process of its own, since JAX keeps the GPU's memory.
"""

import json
import operator
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax import Array, lax

from cases import CASES, COEFFICIENTS, REPEATS, VELOCITIES, WEIGHTS, Case, Result

jax.config.update("jax_enable_x64", True)

State = tuple[Array, ...]
WAVE_WEIGHTS = (-205 / 72, 8 / 5, -1 / 5, 8 / 315, -1 / 560)
OMEGA = 1.6
# With one step in the loop's body XLA copies the result back; with two it can alternate buffers.
UNROLLINGS = (1, 2)


def add_up(terms: Iterable[Array]) -> Array:
    return reduce(operator.add, terms)


def at(u: Array, axis: int, offset: int) -> Array:
    """u[index + offset], zero outside the grid."""
    widths = [(-offset, offset, 0) if a == axis else (0, 0, 0) for a in range(u.ndim)]
    return lax.pad(u, jnp.zeros((), u.dtype), widths)


def ring(u: Array, axes: Iterable[int], distance: int = 1) -> Array:
    return add_up(at(u, axis, offset) for axis in axes for offset in (-distance, distance))


def jacobi2d(_: Array, u: Array) -> State:
    return (0.25 * ring(u, range(2)),)


def heat3d(_: Array, u: Array) -> State:
    return (0.4 * u + 0.1 * ring(u, range(3)),)


def box27(_: Array, u: Array) -> State:
    for axis in range(3):
        u = 2 * u + ring(u, [axis])
    return (u * (1 / 64),)


def wave3d(m: Array, u: Array, prev: Array) -> State:
    rings = (WAVE_WEIGHTS[k] * ring(u, range(3), k) for k in range(1, 5))
    return 2 * u - prev + m * (3 * WAVE_WEIGHTS[0] * u + add_up(rings)), u


def hdiff(k: Array, u: Array) -> State:
    wide = jnp.pad(u, ((1, 1), (1, 1), (0, 0)))
    lap = 4 * wide - ring(wide, range(2))

    def net_flux(axis: int) -> Array:
        f = at(lap, axis, 1) - lap
        f = jnp.where(f * (at(wide, axis, 1) - wide) > 0, 0, f)
        return f - at(f, axis, -1)

    return (u - k * (net_flux(0) + net_flux(1))[1:-1, 1:-1],)


def lbm19(_: Array, *f: Array) -> State:
    pulled = [jnp.roll(p, c, (0, 1, 2)) for p, c in zip(f, VELOCITIES)]
    rho = add_up(pulled)
    v = [add_up(c[i] * p for p, c in zip(pulled, VELOCITIES) if c[i]) / rho for i in range(3)]
    at_rest = 1 - 1.5 * add_up(along * along for along in v)

    def relaxed(p: Array, c: tuple[int, ...], weight: float) -> Array:
        cv = sum(sign * along for sign, along in zip(c, v) if sign)
        return p + OMEGA * (weight * rho * (at_rest + cv * (3 + 4.5 * cv)) - p)

    return tuple(map(relaxed, pulled, VELOCITIES, WEIGHTS))


STEPS: dict[str, Callable[..., State]] = {
    step.__name__: step for step in (jacobi2d, heat3d, box27, wave3d, hdiff, lbm19)
}


@partial(jax.jit, static_argnums=0)
def initial(case: Case) -> tuple[Array, State]:
    """The read-only field, if there is one, and the fields that change."""
    indices = jnp.indices(case.shape, jnp.int32, sparse=True)
    total = add_up(factor * index for factor, index in zip((7, 13, 29), indices))
    seed = (total % 64).astype(f"float{8 * case.element_bytes}") / 64
    coefficient = jnp.zeros(())
    if case.name in COEFFICIENTS:
        base, slope = COEFFICIENTS[case.name]
        coefficient = base + slope * seed
    if case.name == "lbm19":
        return coefficient, tuple(weight * (1 + 0.01 * seed) for weight in WEIGHTS)
    return coefficient, (seed, seed) if case.name == "wave3d" else (seed,)


@partial(jax.jit, static_argnums=(0, 1))
def advance(case: Case, unroll: int, coefficient: Array, state: State) -> State:
    # Without the barrier XLA merges unrolled steps, and computes the first once for each reader.
    def turn(_: Array, state: State) -> State:
        return tuple(lax.optimization_barrier(STEPS[case.name](coefficient, *state)))

    return tuple(lax.fori_loop(0, case.steps, turn, state, unroll=unroll))


@partial(jax.jit, static_argnums=0)
def outcome(case: Case, state: State) -> Array:
    """u, or the density less 1."""
    if case.name == "lbm19":
        return add_up(p.astype(jnp.float64) for p in state) - 1
    return state[0].astype(jnp.float64)


def measure(case: Case, timed: bool) -> Result:
    """The time is the best of all unrollings. The first run of each compiles it."""
    start, times = initial(case), []
    for unroll in UNROLLINGS * (1 + REPEATS) if timed else UNROLLINGS[:1]:
        began = time.perf_counter()
        state = advance(case, unroll, *start)
        for field in state:
            field.block_until_ready()
        times.append(time.perf_counter() - began)
    checksum = float(jnp.sum(outcome(case, state) ** 2))
    return Result(case.rate(min(times)) if timed else None, checksum)


if __name__ == "__main__":
    name, size, steps, mode = sys.argv[1:]
    if mode == "timed" and jax.default_backend() != "gpu":
        print("null")
    else:
        case = replace(CASES[name], size=int(size), steps=int(steps))
        print(json.dumps(asdict(measure(case, mode == "timed"))))
