"""Prints the table of filters in docs/resample.md. Errors are measured away from the edges, in float64."""

from collections.abc import Callable
from typing import Any

import numpy as np

import xkern as xk

SOURCE, ENLARGED, SHRUNK = 400, 2999, 93
# For each filter: its taps along an axis, and what it is for.
FILTERS = {
    "nearest": (1, "labels and masks"),
    "area": (2, "means: rasters, counts"),
    "linear": (2, "speed, with no overshoot"),
    "cubic": (4, "matching OpenCV or torch"),
    "catmull_rom": (4, "most images"),
    "lanczos": (6, "sharp thumbnails"),
    "lanczos4": (8, "fine detail"),
    "spline": (24, "smooth fields, scans"),
}


def resized(signal: Callable[[np.ndarray], np.ndarray], size: int, name: Any, **options: Any) -> tuple[Any, Any]:
    """The middle half of the result, and of the signal itself at the outputs' positions."""
    positions, middle = (np.arange(size) + 0.5) * SOURCE / size - 0.5, slice(size // 4, -size // 4)
    result = xk.resample(signal(np.arange(float(SOURCE))), size, interpolation=[name], **options)
    return result[middle], signal(positions)[middle]


def wave(period: float) -> Callable[[np.ndarray], np.ndarray]:
    return lambda x: np.sin(2 * np.pi * x / period + 1)


def percent(share: float) -> str:
    return "0" if share < 1e-6 else f"{float(f'{100 * share:.2g}'):g}%"


def row(name: str) -> list[str]:
    signals = np.positive, wave(16), wave(4)
    errors = [abs(np.subtract(*resized(signal, ENLARGED, name))).max() for signal in signals]
    overshoot = resized(lambda x: 1.0 * (x > SOURCE / 2), ENLARGED, name)[0].max() - 1
    alias = abs(resized(wave(1.25 * SOURCE / SHRUNK), SHRUNK, name, antialias=True)[0]).max()
    taps, use = FILTERS[name]
    return [f'`"{name}"`', str(taps), *map(percent, (*errors, overshoot, alias)), use]


def table() -> str:
    head = ["`interpolation`", "Taps", "Ramp", "Smooth", "Fine", "Overshoot", "Alias", "Choose it for"]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (head, ["---"] * len(head), *map(row, FILTERS)))


if __name__ == "__main__":
    print(table())
