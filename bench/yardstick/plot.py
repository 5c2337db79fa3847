"""Draws measured rates under the memory roofline of one step per pass."""

from pathlib import Path

from matplotlib.figure import Figure

# What one step must read and write for a cell.
CELL_BYTES = {"jacobi2d": 8, "heat3d": 16, "box27": 16, "wave3d": 16, "hdiff": 24, "lbm19": 152}


def draw(rates: dict[str, tuple[float, float]], bandwidth: float, path: Path) -> None:
    """`rates` are ours and the best peer's in Mcells/s, and `bandwidth` is in GB/s."""
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    ends = [4, 200]
    axes.loglog(ends, [bandwidth * end for end in ends], "k-", label=f"copy: {bandwidth:.0f} GB/s")
    intensity = [1e3 / CELL_BYTES[name] for name in rates]
    axes.loglog(intensity, [ours for ours, _ in rates.values()], "o", label="stencilc")
    axes.loglog(intensity, [peer for _, peer in rates.values()], "x", label="best peer")
    for position, (name, (ours, _)) in zip(intensity, rates.items()):
        axes.annotate(name, (position, ours), xytext=(6, -3), textcoords="offset points")
    axes.set(xlabel="cells per kB that one step reads and writes", ylabel="Mcells/s")
    axes.legend()
    figure.savefig(path)
