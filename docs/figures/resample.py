"""Draws docs/images/resample.png: what antialiasing removes, and where each rule of coordinates puts its samples."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import xkern as xk

SHRINKS = {"linear": {}, "area": {"interpolation": "area"}, "linear, antialias=True": {"antialias": True}}
COORDINATES = ("half_pixel", "align_corners", "asymmetric")
SOURCE, SIZE = 8, 3


def rings(side: int) -> np.ndarray:
    """Their frequency grows with the radius."""
    y, x = np.mgrid[:side, :side] - side / 2
    return 0.5 + 0.5 * np.cos(1.5 * (x * x + y * y) / side)


def main() -> None:
    figure, axes = plt.subplot_mosaic(
        [["source", *SHRINKS], ["coordinates"] * 4], figsize=(8, 4), height_ratios=(4, 3), layout="constrained"
    )
    source = rings(384)
    images = {"source": source, **{name: xk.resample(source, (96, 96), **rule) for name, rule in SHRINKS.items()}}
    for name, image in images.items():
        axes[name].imshow(image, cmap="gray", vmin=0, vmax=1, interpolation="auto" if name == "source" else "nearest")
        axes[name].set_title("source, to shrink by 4" if name == "source" else name, fontsize=10)
        axes[name].axis("off")

    plot = axes["coordinates"]
    for row, coordinates in enumerate(COORDINATES):
        # Resizing a ramp gives the position of each output.
        positions = xk.resample(np.arange(float(SOURCE)), SIZE, coordinates=coordinates)
        plot.barh(row, 1, 0.6, np.arange(SOURCE) - 0.5, color="0.93", edgecolor="0.7")
        plot.plot(positions, [row] * SIZE, "o", color="tab:red")
    plot.set_yticks(range(len(COORDINATES)), COORDINATES)
    plot.set_xticks(range(SOURCE))
    plot.set_title(f"where {SIZE} outputs sit among {SOURCE} source pixels", fontsize=10)
    plot.invert_yaxis()
    plot.tick_params(length=0)
    plot.set_frame_on(False)
    figure.savefig(Path(__file__).parents[1] / "images" / "resample.png", dpi=90)


if __name__ == "__main__":
    main()
