"""Registers two volumes by a local correlation loss, carries the labels across, and times that beside plain torch."""

import argparse
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import xkern as xk
import xkern.torch as xt

WINDOW = 7  # voxels along each axis, over which the volumes should correlate
CONTROL_POINTS = 8
LABELS = 40


class Library(NamedTuple):
    """The steps, on (1, C, D, H, W) tensors. A flow has the channels (x, y, z), and counts voxels."""

    enlarge: Callable[[Tensor, int], Tensor]
    move: Callable[[Tensor, Tensor], Tensor]
    local_mean: Callable[[Tensor], Tensor]
    move_labels: Callable[[Tensor, Tensor], Tensor]


XKERN = Library(
    enlarge=lambda grid, side: xt.resample(grid, (side,) * 3),
    move=lambda volume, flow: xt.remap(volume, flow.movedim(1, -1), coordinates="offset"),
    local_mean=lambda volumes: xt.box_filter(volumes, (WINDOW,) * 3, border="constant"),
    move_labels=lambda labels, flow: xt.remap(labels, flow.movedim(1, -1), coordinates="offset", interpolation="label"),
)


def _move_in_torch(volume: Tensor, flow: Tensor) -> Tensor:
    identity = functional.affine_grid(torch.eye(3, 4)[None], [*flow.shape], align_corners=True)
    grid = identity + flow.movedim(1, -1) * (2 / (flow.shape[-1] - 1))
    return functional.grid_sample(volume, grid, padding_mode="border", align_corners=True)


def _local_mean_in_torch(volumes: Tensor) -> Tensor:
    """One depthwise convolution for each axis, which is far quicker than `avg_pool3d`."""
    channels = volumes.shape[1]
    for shape in (WINDOW, 1, 1), (1, WINDOW, 1), (1, 1, WINDOW):
        kernel = torch.full((channels, 1, *shape), 1 / WINDOW)
        volumes = functional.conv3d(volumes, kernel, padding=[each // 2 for each in shape], groups=channels)
    return volumes


def _move_labels_in_torch(labels: Tensor, flow: Tensor) -> Tensor:
    one_hot = functional.one_hot(labels[:, 0].long(), LABELS).movedim(-1, 1).float()
    return _move_in_torch(one_hot, flow).argmax(1, keepdim=True).to(labels.dtype)


TORCH = Library(
    enlarge=lambda grid, side: functional.interpolate(grid, side, mode="trilinear"),
    move=_move_in_torch,
    local_mean=_local_mean_in_torch,
    move_labels=_move_labels_in_torch,
)


def phantoms(side: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Returns a moving volume of blobs and its labels, and then a deformed copy of each, with another contrast."""
    rng, size = np.random.default_rng(0), (side,) * 3
    labels = xk.resample(rng.integers(0, LABELS, (1, 1, 7, 7, 7), np.uint8), size, interpolation="label")
    volume = xk.gaussian(rng.random(LABELS, np.float32)[labels], (1, 1, 1))
    flow = xk.resample(rng.normal(0, side / 20, (1, 4, 4, 4, 3)), size, interpolation="bspline", layout="NDHWC")
    fixed = 0.5 + 2 * xk.remap(volume, flow, coordinates="offset")
    fixed_labels = xk.remap(labels, flow, coordinates="offset", interpolation="label")
    return torch.from_numpy(volume), torch.from_numpy(labels), torch.from_numpy(fixed), torch.from_numpy(fixed_labels)


def correlation(library: Library, a: Tensor, b: Tensor) -> Tensor:
    """Returns the mean of the squared correlation within each voxel's window."""
    mean_a, mean_b, aa, bb, ab = library.local_mean(torch.cat([a, b, a * a, b * b, a * b], 1)).unbind(1)
    variances = (aa - mean_a**2) * (bb - mean_b**2)
    return ((ab - mean_a * mean_b) ** 2 / (variances + 1e-5)).mean()


def register(library: Library, moving: Tensor, fixed: Tensor, steps: int) -> Tensor:
    """Returns the flow under which `moving` matches `fixed`."""
    side, grid = fixed.shape[-1], torch.zeros(1, 3, *[CONTROL_POINTS] * 3, requires_grad=True)
    optimiser = torch.optim.Adam([grid], lr=side / 400)
    for _ in range(steps):
        optimiser.zero_grad()
        roughness = sum(grid.diff(dim=axis).square().mean() for axis in (2, 3, 4)) / side
        loss = roughness - correlation(library, library.move(moving, library.enlarge(grid, side)), fixed)
        loss.backward()
        optimiser.step()
    return library.enlarge(grid.detach(), side)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=96)
    parser.add_argument("--steps", type=int, default=40)
    arguments = parser.parse_args()
    moving, labels, fixed, fixed_labels = phantoms(arguments.side)
    print(f"At the start, {(labels == fixed_labels).float().mean():.1%} of the labels agree")
    for name, library in ("xkern", XKERN), ("torch", TORCH):
        library.move_labels(labels, register(library, moving, fixed, 1))  # which compiles the kernels
        start = time.perf_counter()
        flow = register(library, moving, fixed, arguments.steps)
        middle = time.perf_counter()
        carried = library.move_labels(labels, flow)
        step, carrying = (middle - start) / arguments.steps, time.perf_counter() - middle
        agreeing = (carried == fixed_labels).float().mean()
        print(f"{name}: {1e3 * step:.1f} ms a step, {1e3 * carrying:.1f} ms for the labels; {agreeing:.1%} agree")


if __name__ == "__main__":
    main()
