"""A running program.

NumPy is imported where it is first needed, so that the command starts without it.
"""

import difflib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from stencilc import _native, _progress, _ranks
from stencilc._block import Block
from stencilc._errors import UnknownAttribute, UnknownKey, warn
from stencilc._outline import ArrayInfo

if TYPE_CHECKING:
    import xarray
    from numpy.typing import ArrayLike


class Simulation:
    """One rank's fields on its device, and the code that works on them. `Program.start` makes one.

    sim["u"]            a NumPy copy of a whole field, of this rank's buffer, or a variable's value
    sim["u"] = values   replaces it; the values are broadcast
    sim.advance(5, 0.2) calls any stencil, exchange or proc, and gives what it returns

    On several ranks, all must make the same calls and read the same whole fields, or all get an
    `Error`. Calls release the GIL, and threads take turns. Ctrl-C ends a call between two steps.
    """

    def __init__(
        self, core: _native.Core, name: str, comments: dict[str, str], bar: _progress.Bar | None
    ) -> None:
        self._core, self._name, self._comments = core, name, comments
        self._outline = core.outline()
        self._arrays = {info["name"]: info for info in self._outline["arrays"]}
        self._callables = dict(self._outline["callables"])
        self._is_closed = False
        if self.ranks > 1:
            _ranks.running.append(core)
        if bar:
            bar.is_shown = self.rank == 0
        for warning in self._outline["warnings"]:
            warn(warning, level=4)

    @property
    def device(self) -> str:
        """This rank's, in words."""
        return self._outline["device"]

    @property
    def rank(self) -> int:
        """This process's number in the communicator."""
        return self._outline["rank"]

    @property
    def ranks(self) -> int:
        """How many there are."""
        return self._outline["ranks"]

    def run(self) -> None:
        """Runs the `run` block, if there is one, on the fields as they are."""
        self._core.run()

    def call(self, name: str, /, *arguments: object, **keywords: object) -> Any:
        """Calls a stencil, an exchange or a proc, and gives a number, a tuple or None.

        Arguments are numbers, truth values, or `field(name)`. The first call with such types
        compiles it. Steps are time-blocked only within one call, so put the time loop in a proc.
        """
        return self._core.call(name, *arguments, **keywords)

    def gradient(
        self, name: str, by: str | Iterable[str], /, *arguments: object, **keywords: object
    ) -> tuple[float, Any]:
        """Calls a proc that returns a real, and gives that and its derivatives by fields or variables.

        `j, dc = sim.gradient("misfit", "c")`, or `j, (dc, du) = sim.gradient("misfit", ["c", "u"])`.
        The proc's arguments follow. A derivative is a whole array of float64, on every rank.
        """
        import numpy as np

        if isinstance(by, str):
            value, (derivative,) = self.gradient(name, [by], *arguments, **keywords)
            return value, derivative
        value, dense = self._core.gradient(name, list(by), arguments, keywords)
        return value, tuple(np.frombuffer(data).reshape(shape)[()] for shape, data in dense)

    def field(self, name: str) -> _native.Field:
        """A field or a buffer as an argument of a call. A level's field is called "u[2]"."""
        return self._core.field(self._array(name)["name"])

    def local(self, name: str) -> Block:
        """This rank's block of a field, or its buffer, where it lies. Writes through it count."""
        return Block(self._core, self._array(name))

    def bind(self, name: str, array: object) -> None:
        """Puts this rank's block of a field in an array of that type and shape, with any strides.

        Each call sees what the array holds, and leaves its result there. The array is NumPy's, or
        speaks DLPack on the CPU or the CUDA array interface.
        """
        from stencilc import _arrays

        self._core.bind(name, *_arrays.to_bind(self._array(name), array))

    def unbind(self, name: str) -> None:
        """Gives a field its own memory again, with the values of the array that was bound."""
        self._core.unbind(self._array(name)["name"])

    def to_xarray(self) -> "xarray.Dataset":
        """Copies of all fields, with their axes, coordinates and attributes. It needs xarray."""
        from stencilc import _dataset

        fields = [info for info in self._arrays.values() if info["axes"] is not None]
        variables = {name: self[name] for name in self._outline["variables"]}
        return _dataset.make(fields, self.__getitem__, self._outline["params"], variables)

    def close(self) -> None:
        """Frees the fields, but for the blocks that are still held. All ranks call it together."""
        self._core.close()
        self._is_closed = True
        if self._core in _ranks.running:
            _ranks.running.remove(self._core)

    def keys(self) -> list[str]:
        """The names of the fields, the buffers and the variables."""
        return [*self._arrays, *self._outline["variables"]]

    def __enter__(self) -> "Simulation":  # noqa: PYI034, as `Self` needs Python 3.11
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __getitem__(self, name: str) -> Any:
        if name in self._outline["variables"]:
            return self._core.variable(name)
        from stencilc import _arrays

        return _arrays.gather(self._core, self._array(name))

    def __setitem__(self, name: str, values: "ArrayLike") -> None:
        if name in self._outline["variables"]:
            return self._core.set_variable(name, values)
        from stencilc import _arrays

        _arrays.scatter(self._core, self._array(name), values)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in vars(self).get("_callables", ()):
            raise self._no_attribute(name)
        # Later calls find this among the attributes, and run no Python.
        function = vars(self)[name] = functools.partial(self._core.call, name)
        function.__doc__ = f"{self._signature(name)}\n\n{self._comments.get(name, '')}".strip()
        return function

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_") and name in self.keys():
            raise self._no_attribute(name)
        super().__setattr__(name, value)

    def __dir__(self) -> Iterable[str]:
        return {*super().__dir__(), *self._callables}

    def __repr__(self) -> str:
        width = max(map(len, self.keys()), default=0)
        rows = [f"  {name:{width}}  {text}" if name else f"  {text}" for name, text in self._rows()]
        return "\n".join([f"<stencilc.Simulation {self._title()}>", *rows])

    def _repr_html_(self) -> str:
        from html import escape

        cell = '<td style="text-align: left">{}</td>'
        rows = "".join(
            f"<tr>{''.join(cell.format(escape(text)) for text in row)}</tr>" for row in self._rows()
        )
        return f"<b>{escape(self._title())}</b><table>{rows}</table>"

    def _ipython_key_completions_(self) -> list[str]:
        return self.keys()

    def _title(self) -> str:
        ranks = f", rank {self.rank} of {self.ranks}" if self.ranks > 1 else ""
        return f"of {self._name} on {self.device}{ranks}{', ended' * self._is_closed}"

    def _rows(self) -> Iterator[tuple[str, str]]:
        for name, info in self._arrays.items():
            labels = [f"{axis}: " for axis, *_ in info["axes"] or []] + [""] * len(info["shape"])
            shape = ", ".join(
                f"{label}{cells}" for label, cells in zip(labels, info["shape"], strict=False)
            )
            yield name, f"{info['element']} [{shape}]"
        yield from ((name, "variable") for name in self._outline["variables"])
        yield from (("", self._signature(name)) for name in self._callables)

    def _signature(self, name: str) -> str:
        return f"{name}({', '.join(self._callables[name])})"

    def _array(self, name: str) -> ArrayInfo:
        if not isinstance(name, str) or name not in self._arrays:
            hint = _suggest(str(name), self._arrays)
            raise UnknownKey(f"the program has no field or buffer `{name}`{hint}")
        return self._arrays[name]

    def _no_attribute(self, name: str) -> UnknownAttribute:
        if name.startswith("_"):
            return UnknownAttribute(name)
        hint = f'; write sim["{name}"]' if name in self.keys() else _suggest(name, self._callables)
        return UnknownAttribute(f"the program has no stencil, exchange or proc `{name}`{hint}")


def _suggest(name: str, names: Iterable[str]) -> str:
    return "".join(
        f"; did you mean `{near}`?" for near in difflib.get_close_matches(name, list(names), 1)
    )
