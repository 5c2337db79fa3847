"""Checks the Python module on three ranks, and prints "ok". scripts/test-install runs it too."""

import numpy as np
from mpi4py import MPI

import stencilc

world = MPI.COMM_WORLD
program = stencilc.parse("""
    grid g [x: 20, y: 11] periodic(x, y); field u, v: f64 on g; var t = 0.0
    stencil step(rate) { u += rate * (u[x-1] + u[x+1] + u[y-1] + u[y+1] - 4*u) }
    stencil twice { v = 2 * u }
    proc advance(steps) { repeat steps { step(0.2) }; return sum(u**2) }""")
first = np.random.default_rng(0).random((20, 11))


def outcome(comm, ranks):
    with program.start("cpu", 1, comm) as sim:
        assert sim.ranks == ranks
        sim["u"] = first
        total = sim.advance(9)
        block = sim.local("u")
        if 0 in block.ranges[0] and 0 in block.ranges[1]:
            block[0, 0] = 7
        own = np.zeros(block.shape)
        sim.bind("v", own)
        sim.step(0.1), sim.twice()
        assert np.array_equal(own, 2 * sim["u"][block.slices])
        return total, sim["v"].tobytes()


def refusal(mistake):
    with program.start("cpu", 1) as sim:
        try:
            mistake(sim)
        except stencilc.Error as error:
            return str(error)


alone = outcome(MPI.COMM_SELF, 1)
assert outcome(None, 3) == alone
group = world.Split(world.rank // 2, -world.rank)
assert outcome(group, group.size) == alone
assert "but rank 1 for `advance(1)`" in refusal(lambda sim: sim.advance(sim.rank))
assert "whole of `u`" in refusal(lambda sim: sim.twice() if sim.rank else sim["u"])
assert "variables" in refusal(lambda sim: (sim.__setitem__("t", sim.rank), sim.twice()))
# It is left to the end of the interpreter.
running = program.start("cpu", 1)
if world.rank == 0:
    print("ok")
