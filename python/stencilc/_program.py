"""Programs, and how they start."""

import numbers
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from stencilc import _native, _progress, _ranks
from stencilc._errors import ArgumentError
from stencilc._simulation import Simulation

if TYPE_CHECKING:
    from mpi4py.MPI import Comm


@dataclass
class Options:
    device: str
    threads: int | None
    strict_fp: bool
    tune: bool
    gradient_memory: str | None
    communicator: int | None
    is_alone: bool
    stays_on_thread: bool
    progress: _progress.Bar | None


class Program:
    """A checked program with its params, from `load` or `parse`. It can start any number of times."""

    def __init__(self, native: _native.Program, name: str, params: list[tuple[str, str]]) -> None:
        self._native, self._name, self._params = native, name, dict(params)
        lines = []
        for declared, text, comment in native.declarations():
            given = self._params.get(declared)
            text = text if given is None else f"param {declared} = {given}"
            lines.append(f"{text}  # {comment}" if comment else text)
        self.__doc__ = "\n\n".join(filter(None, [native.heading(), "\n".join(lines)]))

    def start(
        self,
        device: Literal["auto", "cpu", "cuda"] = "auto",
        threads: int | None = None,
        comm: "Comm | None" = None,
        strict_fp: bool = False,
        *,
        tune: bool = True,
        progress: bool | None = None,
        gradient_memory: int | str | None = None,
    ) -> Simulation:
        """Allocates the fields, which are all zero. Nothing runs yet, not even the `run` block.

        device: "auto" takes GPUs if every rank has one.
        threads: of each rank, on the CPU. By default the ranks on a node share its cores.
        comm: of mpi4py. The default is one rank, or all that a launcher has started.
        strict_fp: round each operation as it is written.
        tune: time the schedules, and remember the best.
        progress: show a bar during long calls. By default, in a terminal or a notebook.
        gradient_memory: what a gradient may keep on each rank, in bytes or as "2GB". By default,
            half of what is free.
        """
        if threads is not None and not (
            isinstance(threads, numbers.Integral) and 0 < threads < 2**31
        ):
            raise ArgumentError(f"`threads` is a positive integer, not {threads!r}")
        bar = (
            _progress.Bar() if (_progress.is_watched() if progress is None else progress) else None
        )
        memory = None if gradient_memory is None else str(gradient_memory)
        options = Options(
            str(device), threads, bool(strict_fp), bool(tune), memory, *_ranks.choose(comm), bar
        )
        comments = {name: comment for name, _, comment in self._native.declarations()}
        return Simulation(self._native.start(options), self._name, comments, bar)

    def __repr__(self) -> str:
        params = "".join(f", {name}={value}" for name, value in self._params.items())
        return f"<stencilc.Program {self._name}{params}>"

    def _repr_html_(self) -> str:
        from html import escape

        return f"<b>{escape(self._name)}</b><pre>{escape(self.__doc__ or '')}</pre>"


def load(path: str | os.PathLike[str], /, **params: object) -> Program:
    """Reads and checks a `.stn` file, or a program that `stencilc build` wrote.

    Keywords replace params: numbers, truth values, strings, or types such as "f32" and `np.float32`.
    """
    name, defines = os.fsdecode(path), _spell_all(params)
    return Program(_native.Program.load(name, defines), name, defines)


def parse(text: str, /, **params: object) -> Program:
    """Like `load`, from a program's text. Its imports are relative to the working directory."""
    name, defines = "<text>", _spell_all(params)
    return Program(_native.Program.parse(name, text, defines), name, defines)


def _spell_all(params: dict[str, object]) -> list[tuple[str, str]]:
    return [(name, _spell(name, value)) for name, value in params.items()]


def _spell(name: str, value: object) -> str:
    """As `-D` takes it."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, numbers.Integral):
        return str(int(value))
    if isinstance(value, numbers.Real):
        return repr(float(value))
    if isinstance(value, str | os.PathLike):
        return os.fsdecode(value)
    from stencilc import _arrays

    spelling = _arrays.spell(value)
    if spelling is None:
        kind = type(value).__name__
        raise ArgumentError(
            f"the param `{name}` is a number, truth value, string or type, not `{kind}`"
        )
    return spelling
