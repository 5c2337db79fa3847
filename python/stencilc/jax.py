"""Procs as functions that JAX differentiates, in reverse mode and to first order."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from stencilc._function import Function
from stencilc._simulation import Simulation

__all__ = ["function"]


def function(
    sim: Simulation, name: str, by: str | Iterable[str], /, *arguments: object
) -> Callable[..., jax.Array]:
    """Wraps a proc that returns a real as a function of the fields or variables named in `by`.

    It takes one array for each name, and works under `jax.grad`, `jax.jit` and `jax.vmap`. Each
    evaluation starts from the state that `sim` has now, and calls the proc with the `arguments`.
    """
    proc = Function(sim, name, by, arguments)

    def on_host(work: Callable[..., Any], like: Any, inputs: tuple[jax.Array, ...]) -> Any:
        # JAX narrows float64 on a thread that has not enabled it, so arrays cross as their bytes.
        def callback(*given: Any) -> Any:
            results = work(map(_from_bytes, given, inputs))
            return jax.tree.map(_to_bytes, results, like)

        shapes = jax.tree.map(
            lambda it: jax.ShapeDtypeStruct((*it.shape, it.dtype.itemsize), np.uint8), like
        )
        given = [jax.lax.bitcast_convert_type(it, np.uint8) for it in inputs]
        results = jax.pure_callback(callback, shapes, *given, vmap_method="sequential")
        return jax.tree.map(
            lambda it, own: jax.lax.bitcast_convert_type(it, own.dtype), results, like
        )

    def result_of(inputs: tuple[jax.Array, ...]) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((), jnp.result_type(np.float32, *inputs))

    @jax.custom_vjp
    def evaluate(*inputs: jax.Array) -> Any:
        return on_host(proc.value, result_of(inputs), inputs)

    def forward(*inputs: jax.Array) -> Any:
        like = tuple(jax.ShapeDtypeStruct(it.shape, it.dtype) for it in inputs)
        return on_host(proc.gradient, (result_of(inputs), like), inputs)

    def backward(derivatives: tuple[jax.Array, ...], weight: jax.Array) -> tuple[jax.Array, ...]:
        return tuple((weight * it).astype(it.dtype) for it in derivatives)

    evaluate.defvjp(forward, backward)

    def wrapped(*inputs: Any) -> jax.Array:
        proc.check([jnp.shape(it) for it in inputs])
        result: jax.Array = evaluate(
            *(jnp.asarray(it, jnp.result_type(float, it)) for it in inputs)
        )
        return result

    return wrapped


def _from_bytes(data: Any, like: jax.Array) -> Any:
    return np.ascontiguousarray(data).view(like.dtype).reshape(like.shape)


def _to_bytes(values: Any, like: jax.ShapeDtypeStruct) -> Any:
    return np.array(values, like.dtype)[..., None].view(np.uint8)
