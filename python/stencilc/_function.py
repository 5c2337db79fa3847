"""A proc as a pure function of some fields and variables, for the libraries that differentiate."""

import threading
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stencilc._errors import ArgumentError
from stencilc._simulation import Simulation


class Function:
    """Each evaluation starts from the state that the simulation has when this is made."""

    def __init__(
        self, sim: Simulation, name: str, by: str | Iterable[str], arguments: tuple[object, ...]
    ) -> None:
        self._sim, self._name, self._arguments = sim, name, arguments
        self._by = [by] if isinstance(by, str) else list(by)
        if not self._by or len(set(self._by)) < len(self._by):
            raise ArgumentError(f"name each field or variable once, and at least one: {self._by}")
        # These raise for a name that the program lacks.
        getattr(sim, name)
        self._shapes = [np.shape(sim[key]) for key in self._by]
        self._state = {key: sim[key] for key in sim if key not in self._by}

    def check(self, shapes: Sequence[Sequence[int]]) -> None:
        """Nothing is broadcast here, as the derivative would have another shape than the input."""
        if len(shapes) != len(self._by):
            takes = ", ".join(self._by)
            raise ArgumentError(f"this function takes ({takes}), but is given {len(shapes)} arrays")
        for key, own, given in zip(self._by, self._shapes, shapes, strict=True):
            if tuple(given) != own:
                raise ArgumentError(f"`{key}` has the shape {own}, but is given {tuple(given)}")

    def value(self, inputs: Iterable[Any]) -> float:
        with self._lock():
            self._restore(inputs)
            result = self._sim.call(self._name, *self._arguments)
        if not isinstance(result, float):
            raise ArgumentError(f"`{self._name}` returns {result!r}, and not one real")
        return result

    def gradient(self, inputs: Iterable[Any]) -> tuple[float, tuple[NDArray[np.float64], ...]]:
        with self._lock():
            self._restore(inputs)
            return self._sim.gradient(self._name, self._by, *self._arguments)

    def _lock(self) -> threading.Lock:
        """JAX may run the functions of one simulation side by side."""
        lock: threading.Lock = vars(self._sim).setdefault("_evaluating", threading.Lock())
        return lock

    def _restore(self, inputs: Iterable[Any]) -> None:
        for key, values in self._state.items():
            self._sim[key] = values
        for key, values in zip(self._by, inputs, strict=True):
            self._sim[key] = values if np.ndim(values) else float(values)
