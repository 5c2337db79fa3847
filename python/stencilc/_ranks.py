"""Finds mpi4py's MPI, and sees to it that all ranks end their simulations alike."""

import atexit
from typing import TYPE_CHECKING, Any, NamedTuple

from stencilc import _native
from stencilc._errors import ArgumentError, Error

if TYPE_CHECKING:
    from mpi4py.MPI import Comm

# Ending one is collective, so it cannot be left to each rank's garbage collector.
running: list[_native.Core] = []


class Ranks(NamedTuple):
    communicator: int | None
    is_alone: bool
    stays_on_thread: bool


def load_mpi() -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as cause:
        raise Error(f"several ranks need mpi4py and an MPI, but: {cause}") from cause
    _native.adopt_mpi(MPI.__file__)
    return MPI


def choose(comm: "Comm | None") -> Ranks:
    if comm is None and not _native.is_launched():
        return Ranks(None, is_alone=True, stays_on_thread=False)
    if comm is not None and not hasattr(comm, "py2f"):
        raise ArgumentError(f"`comm` is a communicator of mpi4py, not `{type(comm).__name__}`")
    mpi = load_mpi()
    if not mpi.Is_initialized() or mpi.Is_finalized():
        raise Error("MPI is not running")
    stays_on_thread = mpi.Query_thread() < mpi.THREAD_MULTIPLE
    if comm is None:
        return Ranks(None, False, stays_on_thread)
    if not isinstance(comm, mpi.Comm) or comm == mpi.COMM_NULL:
        raise ArgumentError("`comm` is no live communicator")
    is_alone = comm.Is_intra() and comm.Get_size() == 1
    return Ranks(comm.py2f(), is_alone, stays_on_thread and not is_alone)


@atexit.register
def _end_all() -> None:
    """Runs before mpi4py ends MPI. Ranks that are still in a call get an error."""
    _native.close_all(running)
