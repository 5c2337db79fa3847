"""Procs as functions that PyTorch differentiates, to first order."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch

from stencilc._function import Function
from stencilc._simulation import Simulation

__all__ = ["function"]


class _Evaluation(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, proc: Function, differentiates: bool, *inputs: torch.Tensor
    ) -> torch.Tensor:
        arrays = [it.detach().cpu().double().numpy() for it in inputs]
        value, derivatives = proc.gradient(arrays) if differentiates else (proc.value(arrays), ())
        context.derivatives = [
            torch.as_tensor(it).to(like) for it, like in zip(derivatives, inputs, strict=False)
        ]
        dtype = functools.reduce(torch.promote_types, (it.dtype for it in inputs), torch.float32)
        return torch.tensor(value, dtype=dtype, device=inputs[0].device)

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(context: Any, weight: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return None, None, *(weight.to(it) * it for it in context.derivatives)


def function(
    sim: Simulation, name: str, by: str | Iterable[str], /, *arguments: object
) -> Callable[..., torch.Tensor]:
    """Wraps a proc that returns a real as a function of the fields or variables named in `by`.

    It takes one tensor for each name. Each evaluation starts from the state that `sim` has now,
    and calls the proc with the `arguments`.
    """
    proc = Function(sim, name, by, arguments)

    def wrapped(*inputs: Any) -> torch.Tensor:
        tensors = [
            torch.as_tensor(it, dtype=None if torch.is_tensor(it) else torch.float64)
            for it in inputs
        ]
        proc.check([it.shape for it in tensors])
        differentiates = torch.is_grad_enabled() and any(it.requires_grad for it in tensors)
        return _Evaluation.apply(proc, differentiates, *tensors)

    return wrapped
