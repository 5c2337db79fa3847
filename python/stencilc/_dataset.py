"""A simulation's fields for xarray."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from stencilc._errors import Error
from stencilc._outline import ArrayInfo

if TYPE_CHECKING:
    import xarray


def make(
    fields: list[ArrayInfo],
    read: Callable[[str], Any],
    params: list[tuple[str, str]],
    variables: dict[str, Any],
) -> "xarray.Dataset":
    try:
        import xarray
    except ImportError as cause:
        raise Error("`to_xarray` needs the package xarray") from cause
    # Grids may give one name to different axes.
    dimensions: dict[tuple[Any, ...], str] = {}
    taken = {info["name"] for info in fields}

    def dimension(name: str, *facts: Any) -> str:
        if (name, *facts) not in dimensions:
            names = (f"{name}_{count}" if count else name for count in range(len(taken) + 1))
            dimensions[name, *facts] = next(it for it in names if it not in taken)
            taken.add(dimensions[name, *facts])
        return dimensions[name, *facts]

    arrays, coordinates = {}, {}
    for info in fields:
        names = []
        for (axis, origin, spacing), cells in zip(info["axes"] or [], info["shape"], strict=False):
            names.append(dimension(axis, cells, origin, spacing))
            coordinates[names[-1]] = origin + np.arange(cells) * spacing
        names += [dimension("component", count) for count in info["shape"][len(names) :]]
        arrays[info["name"]] = (names, read(info["name"]), dict(info["attributes"]))
    # NetCDF has no truth values.
    values = {name: int(it) if isinstance(it, bool) else it for name, it in variables.items()}
    return xarray.Dataset(arrays, coordinates, {name: number(it) for name, it in params} | values)


def number(text: str) -> int | float | str:
    for kind in int, float:
        try:
            return kind(text)
        except ValueError:
            pass
    return text
