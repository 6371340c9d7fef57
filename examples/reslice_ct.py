"""Brings a CT volume with thick slices to an exact spacing of 1 mm and turns it, sampling it only once."""

import numpy as np

import xkern as xk

AIR, BONE = -1000, 1200  # in Hounsfield units
SPACING = np.array([0.7, 0.7, 2.5])  # of the scan, in mm along x, y and z
RADII = np.array([30.0, 18, 40])  # of the phantom's bone, in mm


def phantom(shape: tuple[int, int, int] = (40, 128, 128)) -> tuple[np.ndarray, np.ndarray]:
    """A (D, H, W) int16 scan of an ellipsoid with a soft edge, and its label mask."""
    millimetres = (np.moveaxis(np.indices(shape)[::-1], 0, -1) - (np.array(shape[::-1]) - 1) / 2) * SPACING
    radius = np.linalg.norm(millimetres / RADII, axis=-1)
    return np.rint(AIR + (BONE - AIR) / (1 + np.exp(20 * (radius - 1)))).astype(np.int16), (radius < 1).astype(np.uint8)


def reslicing(shape: tuple[int, ...], size: tuple[int, ...], spacing: float, degrees: float) -> np.ndarray:
    """The matrix from voxels of the result to those of a scan of `shape`. Their centres meet, and it turns about z."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    linear = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]) * spacing / SPACING[:, None]
    centre, own_centre = ((np.array(each[::-1]) - 1) / 2 for each in (shape, size))
    return np.column_stack([linear, centre - linear @ own_centre])


def reslice(
    scan: np.ndarray,
    labels: np.ndarray,
    size: tuple[int, int, int],
    spacing: float = 1,
    degrees: float = 30,
    device: str | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    matrix = reslicing(scan.shape, size, spacing, degrees)
    return (
        xk.warp(scan, matrix, size, interpolation="spline", border_value=AIR, device=device),
        xk.warp(labels, matrix, size, interpolation="nearest", device=device),
    )


if __name__ == "__main__":
    volume, mask = reslice(*phantom(), size=(96, 96, 96))
    print(f"{volume.shape} {volume.dtype} from {volume.min()} to {volume.max()}")
    print(f"The bone has {mask.sum()} voxels of 1 mm³, and a true volume of {4 / 3 * np.pi * RADII.prod():.0f} mm³")
