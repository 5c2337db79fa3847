"""Recovers the lens of lens.stn from its traces, with SciPy's L-BFGS."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

import stencilc

sim = stencilc.load(Path(__file__).with_name("lens.stn")).start()
x, z = np.indices(sim["c"].shape) / len(sim["c"])
lens = 0.04 * np.exp(-((((x - 0.56) / 0.17) ** 2 + ((z - 0.45) / 0.09) ** 2) ** 3))
sim["c"] = 0.5 + lens
sim.record(sim.field("observed"))


def misfit(guess: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
    sim["c"] = 0.5 + guess.reshape(lens.shape)
    value, slope = sim.gradient("misfit", "c")
    return value, slope.ravel()


bounds, options = [(-0.05, 0.05)] * lens.size, {"maxiter": 30}
found = minimize(
    misfit, 0 * lens.ravel(), jac=True, method="L-BFGS-B", bounds=bounds, options=options
)
sim.draw()
error = np.linalg.norm(found.x - lens.ravel()) / np.linalg.norm(lens)
print(f"{found.nfev} gradients; the lens is off by {error:.0%}")
assert error < 0.25
