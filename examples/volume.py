"""Brings an int16 CT volume and its int64 label mask onto one grid, and deforms both alike."""

import numpy as np

import xkern as xk

AIR = -1000  # in Hounsfield units


def phantom(shape: tuple[int, int, int] = (60, 96, 96)) -> tuple[np.ndarray, np.ndarray]:
    """A (D, H, W) scan of a body around a bone, and its labels. No float holds the bone's label."""
    radius = np.linalg.norm(np.meshgrid(*(np.linspace(-1, 1, n) for n in shape), indexing="ij"), axis=0)
    tissue = np.digitize(radius, [0.3, 0.8])
    return np.int16([1200, 40, AIR])[tissue], np.int64([2**53 + 1, 7, 0])[tissue]


def regrid(
    scan: np.ndarray, labels: np.ndarray, size: tuple[int, int, int], device: str | None = None
) -> tuple[np.ndarray, np.ndarray]:
    return (
        xk.resample(scan, size, antialias=True, device=device),
        xk.resample(labels, size, interpolation="nearest", device=device),
    )


def ripple(size: tuple[int, int, int]) -> np.ndarray:
    """A (D, H, W, 3) map of (x, y, z) positions."""
    z, y, x = np.indices(size, np.float32)
    return np.stack([x + 3 * np.sin(y / 7), y + 2 * np.cos(z / 5), z + 2 * np.sin(x / 9)], axis=-1)


def deform(
    scan: np.ndarray, labels: np.ndarray, positions: np.ndarray, device: str | None = None
) -> tuple[np.ndarray, np.ndarray]:
    return (
        xk.remap(scan, positions, border="constant", border_value=AIR, device=device),
        xk.remap(labels, positions, interpolation="nearest", border="constant", device=device),
    )


if __name__ == "__main__":
    grid = (40, 40, 40)
    warped, mask = deform(*regrid(*phantom(), grid), ripple(grid))
    print(f"{warped.shape} {warped.dtype} from {warped.min()} to {warped.max()}; {mask.dtype} labels {np.unique(mask)}")
