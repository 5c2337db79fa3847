"""A rank's block of a field, where it lies."""

from typing import TYPE_CHECKING, Any

from stencilc import _native
from stencilc._errors import Error
from stencilc._outline import ArrayInfo

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import DTypeLike, NDArray

DLPACK_CPU, DLPACK_CUDA = 1, 2


class Block:
    """What `Simulation.local` gives. It speaks DLPack, and NumPy's array protocol on the CPU or the
    CUDA array interface on a GPU. On the CPU it can also be indexed.

    An array that is made from it shows the field until the next call, and afterwards any values.
    Holding either is always safe.
    """

    def __init__(self, core: _native.Core, info: ArrayInfo) -> None:
        self._core, self._info = core, info
        self._view = core.share(info["name"])
        # A user of the CUDA array interface holds only the block, which must then hold the memory.
        self._given: dict[int, _native.View] = {}

    @property
    def ranges(self) -> tuple[range, ...]:
        """The global coordinates along each axis, with the components last."""
        return tuple(range(*ends) for ends in self._info["ranges"])

    @property
    def slices(self) -> tuple[slice, ...]:
        """The same, to pick this block from a whole array."""
        return tuple(slice(*ends) for ends in self._info["ranges"])

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.ranges))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> "np.dtype[Any]":
        """For `bf16` it needs ml_dtypes."""
        from stencilc import _arrays

        return _arrays.dtype_of(self._info["element"])

    def __array__(
        self, dtype: "DTypeLike | None" = None, copy: bool | None = None
    ) -> "NDArray[Any]":
        from stencilc import _arrays

        view = self._present()
        if view.gpu is not None:
            raise Error(
                f'the block is on a GPU; sim["{self._info["name"]}"] gives a copy on the host'
            )
        array = _arrays.on_host(view, self.shape, self.dtype)
        if copy is False and dtype is not None and dtype != array.dtype:
            raise ValueError("another type takes a copy")
        return array.astype(array.dtype if dtype is None else dtype, copy=bool(copy))

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        from stencilc import _arrays

        if self._view.gpu is None:
            raise AttributeError("the block is not on a GPU")
        view = self._present()
        self._given[view.address] = view
        # The GPU is idle between calls, so there is no stream to wait for.
        return _arrays.interface(view, self.shape, self.dtype) | {"stream": None}

    def __dlpack_device__(self) -> tuple[int, int]:
        return (DLPACK_CPU, 0) if self._view.gpu is None else (DLPACK_CUDA, self._view.gpu)

    def __dlpack__(self, **options: Any) -> Any:
        view = self._present()
        if view.gpu is None and self._info["element"] != "bf16":
            return self.__array__().__dlpack__(**options)
        if options.get("copy") or options.get("dl_device") not in (None, self.__dlpack_device__()):
            raise BufferError("the block is exported only where it lies")
        return view.capsule()

    def __getitem__(self, index: Any) -> Any:
        return self.__array__()[index]

    def __setitem__(self, index: Any, values: Any) -> None:
        self.__array__()[index] = values

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        ranges = ", ".join(f"{lo}:{hi}" for lo, hi in self._info["ranges"])
        place = "the CPU" if self._view.gpu is None else f"GPU {self._view.gpu}"
        return (
            f"<stencilc.Block {self._info['name']}[{ranges}] of {self._info['element']} on {place}>"
        )

    def _present(self) -> _native.View:
        """Follows the field if a call may have moved it."""
        if self._view.moves != self._core.moves:
            self._view = self._core.share(self._info["name"])
        return self._view
