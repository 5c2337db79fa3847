"""The `stencilc` command."""

import importlib.util
import signal
import sys
from typing import NoReturn

from stencilc import _native, _ranks
from stencilc._errors import Error


def main() -> NoReturn:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    command = sys.argv[1:2]
    wants_mpi = command == ["doctor"] or command == ["run"] and _native.is_launched()
    if wants_mpi and importlib.util.find_spec("mpi4py"):
        import mpi4py

        # The command starts and ends MPI itself.
        mpi4py.rc(initialize=False, finalize=False)
        try:
            _ranks.load_mpi()
        except Error as error:
            print(f"note: {error}", file=sys.stderr)
    sys.exit(_native.command(["stencilc", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
