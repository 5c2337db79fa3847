"""Checks and converts the arrays that go in and out."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stencilc import _native
from stencilc._errors import ArgumentError, Error
from stencilc._outline import ArrayInfo

NAMES = {
    "f64": "float64",
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "i64": "int64",
    "i32": "int32",
    "u8": "uint8",
}
ELEMENTS = {name: element for element, name in NAMES.items()}


@dataclass
class Layout:
    address: int
    element: str
    shape: tuple[int, ...]
    # In elements.
    strides: list[int]
    is_on_gpu: bool


@dataclass
class Exposed:
    """The base of an array that NumPy makes from an address. It keeps the memory alive."""

    __array_interface__: dict[str, Any]
    view: _native.View


def dtype_of(element: str) -> np.dtype[Any]:
    if element != "bf16":
        return np.dtype(NAMES[element])
    try:
        from ml_dtypes import bfloat16
    except ImportError as cause:
        raise Error("NumPy has a type for `bf16` only with the package ml_dtypes") from cause
    dtype: np.dtype[Any] = np.dtype(bfloat16)
    return dtype


def spell(value: Any) -> str | None:
    """A param's value that only NumPy knows."""
    if isinstance(value, np.bool_):
        return "true" if value else "false"
    return ELEMENTS.get(np.dtype(value).name) if isinstance(value, type | np.dtype) else None


def interface(view: _native.View, shape: tuple[int, ...], dtype: np.dtype[Any]) -> dict[str, Any]:
    strides = tuple(stride * dtype.itemsize for stride in view.strides)
    data = (view.address, False)
    return {"version": 3, "data": data, "shape": shape, "strides": strides, "typestr": dtype.str}


def on_host(view: _native.View, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    return np.asarray(Exposed(interface(view, shape, dtype), view)).view(dtype)


def layout_of(array: NDArray[Any], element: str) -> Layout:
    strides = [stride // array.itemsize for stride in array.strides]
    return Layout(array.__array_interface__["data"][0], element, array.shape, strides, False)


def gather(core: _native.Core, info: ArrayInfo) -> NDArray[Any]:
    """`bf16` comes as `float32`."""
    element = info["element"]
    whole = np.empty(info["shape"], np.uint16 if element == "bf16" else NAMES[element])
    core.gather(info["name"], layout_of(whole, element))
    return (whole.astype(np.uint32) << 16).view(np.float32) if element == "bf16" else whole


def scatter(core: _native.Core, info: ArrayInfo, values: Any) -> None:
    name, shape = info["name"], tuple(info["shape"])
    try:
        given = np.asarray(values)
    except (TypeError, ValueError) as cause:
        raise ArgumentError(f"`{name}` is given no array: {cause}") from cause
    check_convertible(given, info)
    try:
        block = np.broadcast_to(given, shape)[tuple(slice(*ends) for ends in info["ranges"])]
    except ValueError:
        raise ArgumentError(f"`{name}` has the shape {shape}, but is given {given.shape}") from None
    # What is repeated is converted once. The copy also keeps a view of the field itself apart from it.
    distinct = block[tuple(slice(None) if stride else slice(1) for stride in block.strides)]
    block = np.broadcast_to(converted(distinct, info["element"], given.flags.owndata), block.shape)
    core.write(name, layout_of(block, info["element"]))


def check_convertible(values: NDArray[Any], info: ArrayInfo) -> None:
    """As in an assignment of the language, a real does not become an integer by itself."""
    name, element = info["name"], info["element"]
    is_real = values.dtype.kind == "f" or values.dtype.name == "bfloat16"
    if values.dtype.kind not in "biu" and not (is_real and "f" in element):
        advice = "; round or cast it first" * is_real
        raise ArgumentError(f"`{name}` holds {element}, but is given {values.dtype}{advice}")
    if "f" not in element and values.size and not np.can_cast(values.dtype, NAMES[element]):
        limits = np.iinfo(NAMES[element])
        for value in int(values.min()), int(values.max()):
            if not limits.min <= value <= limits.max:
                raise ArgumentError(f"`{name}` holds {element}, which {value} does not fit")


def converted(values: NDArray[Any], element: str, is_apart: bool) -> NDArray[Any]:
    if "16" not in element:
        return values.astype(NAMES[element], copy=not (is_apart and values.flags.aligned))
    # The language rounds to `f32` first.
    single = values.astype(np.float32)
    if element == "f16":
        return single.astype(np.float16)
    bits = single.view(np.uint32)
    nearest = (bits + np.uint32(0x7FFF) + (bits >> 16 & 1)) >> 16
    return np.where(np.isnan(single), bits >> 16 | 0x40, nearest).astype(np.uint16)


def to_bind(info: ArrayInfo, array: Any) -> tuple[Layout, object]:
    """The array's layout, and what keeps its memory alive."""
    name, element = info["name"], info["element"]
    is_on_gpu = hasattr(array, "__cuda_array_interface__")
    if not is_on_gpu:
        array = without_copy(name, array)
    facts = array.__cuda_array_interface__ if is_on_gpu else array.__array_interface__
    dtype = np.dtype(facts["typestr"]) if is_on_gpu else array.dtype
    (address, is_read_only), shape = facts["data"], tuple(facts["shape"])
    strides = facts.get("strides") or [
        dtype.itemsize * int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))
    ]
    # The interfaces call `bf16` two bytes of no type.
    if dtype.name != NAMES[element] and (element, dtype.name, is_on_gpu) != (
        "bf16",
        "void16",
        True,
    ):
        raise ArgumentError(
            f"`{name}` holds {element}, so its array is of {NAMES[element]}, not {dtype}"
        )
    if not dtype.isnative:
        raise ArgumentError(f"the array for `{name}` is not in this machine's byte order")
    if is_read_only:
        raise ArgumentError(f"the array for `{name}` is read-only")
    if any(stride % dtype.itemsize for stride in strides):
        raise ArgumentError(
            f"the strides of the array for `{name}` are no multiples of its elements"
        )
    strides = [stride // dtype.itemsize for stride in strides]
    return Layout(address, element, shape, strides, is_on_gpu), array


def without_copy(name: str, array: Any) -> NDArray[Any]:
    """A view of its own, so that NumPy refuses to resize the array while it is bound."""
    try:
        if isinstance(array, np.ndarray):
            return array.view(np.ndarray)
        if hasattr(array, "__dlpack__"):
            return np.from_dlpack(array)
        return np.asarray(array if hasattr(array, "__array_interface__") else memoryview(array))
    except (TypeError, ValueError, BufferError, RuntimeError) as cause:
        kind = type(array).__name__
        raise ArgumentError(
            f"`{name}` cannot lie in the memory of this `{kind}`: {cause}"
        ) from cause
