"""A stencil compiler for GPUs, CPUs and MPI clusters.

    heat = stencilc.load("heat.stn", n=256)     # keywords are params
    with heat.start() as sim:
        sim["u"] = np.random.rand(256, 256)
        residual = sim.advance(500, 0.2)        # any stencil, exchange or proc
        u = sim["u"]

`help(heat)` lists what a program declares.
"""

from stencilc._block import Block
from stencilc._errors import Error, ProgramWarning
from stencilc._native import VERSION, Field
from stencilc._program import Program, load, parse
from stencilc._simulation import Simulation

__version__ = VERSION
__all__ = ["Block", "Error", "Field", "Program", "ProgramWarning", "Simulation", "load", "parse"]

for _public in (Block, Error, Program, ProgramWarning, Simulation, load, parse):
    _public.__module__ = __name__
