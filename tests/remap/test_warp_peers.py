"""Warp beside OpenCV, SciPy and torch, and the examples that use it."""

import numpy as np
import pytest
import torch

import xkern as xk
from examples import align_faces, reslice_ct
from tests.remap.support import BORDERS, SCIPY_MODES, matrices, on
from tests.support.compare import assert_close
from tests.support.data import random


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("interpolation, projective", [("linear", False), ("linear", True), ("cubic", False)])
def test_opencv(rng, interpolation, projective, border):
    cv2 = pytest.importorskip("cv2")
    image, (matrix,) = random(rng, (41, 54, 3), "uint8"), matrices(rng, 1, (41, 54), (50, 60), projective)
    flags = getattr(cv2, f"INTER_{interpolation.upper()}") | cv2.WARP_INVERSE_MAP
    edges = {"borderMode": getattr(cv2, f"BORDER_{border.upper()}"), "borderValue": (9, 99, 199)}
    expected = (cv2.warpPerspective if projective else cv2.warpAffine)(image, matrix, (60, 50), flags=flags, **edges)
    options = {"interpolation": interpolation, "border": border, "border_value": (9, 99, 199), "layout": "HWC"}
    assert_close(xk.warp(image, matrix, (50, 60), **options), expected, atol=1)


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("interpolation, order, size", [("linear", 1, (9, 10, 21)), ("spline", 3, (31, 37))])
def test_scipy(rng, interpolation, order, size, border):
    ndimage = pytest.importorskip("scipy.ndimage")
    x, (matrix,) = random(rng, size), matrices(rng, 1, size, size)
    reversed_axes = matrix[::-1, -2::-1], matrix[::-1, -1]
    expected = ndimage.affine_transform(x, *reversed_axes, output=float, order=order, mode=SCIPY_MODES[border], cval=2)
    assert_close(xk.warp(x, matrix, interpolation=interpolation, border=border, border_value=2), expected, atol=1e-5)


def test_torch(rng):
    x, upstream, matrix = random(rng, (2, 3, 9, 17)), random(rng, (2, 3, 5, 9)), matrices(rng, 2, (9, 17), (5, 9))
    image, pixels = (torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in (x, matrix))
    from_unit = torch.tensor([[4.0, 0, 4], [0, 2, 2], [0, 0, 1]]).double()
    theta = pixels @ from_unit / torch.tensor([[8], [4]]) - torch.tensor([0, 0, 1])
    grid = torch.nn.functional.affine_grid(theta, upstream.shape, align_corners=True)
    result = torch.nn.functional.grid_sample(image, grid, align_corners=True)
    result.backward(torch.tensor(upstream))
    assert_close(xk.warp(x, matrix, (5, 9)), result.detach(), atol=4e-6)
    assert_close(xk.warp_backward_data(matrix, upstream, x.shape), image.grad, atol=4e-6)
    assert_close(xk.warp_backward_matrix(x, matrix, upstream), pixels.grad, atol=1e-4)


def test_faces_example(device):
    faces = on(device, align_faces.aligned_faces)(*align_faces.scene(2))
    columns, rows = align_faces.TEMPLATE.astype(int).T
    assert faces.shape == (2, 3, 112, 112) and faces.min() == -1 and faces[:, 0, rows, columns].min() > 0.85


def test_roi_align_example(device):
    """On a plane, a bin's mean is the value at its centre."""
    y, x = np.indices((20, 30), "float32")
    features, boxes = np.stack([x + 100 * y, -x])[:, None], np.array([[2, 3, 16, 17], [5.5, 1, 9, 8]])
    centres = (np.arange(7) + 0.5) / 7
    expected = [1.5 + 14 * centres + 100 * (2.5 + 14 * centres[:, None]), np.tile(-5 - 3.5 * centres, (7, 1))]
    assert_close(on(device, align_faces.roi_align)(features, boxes, np.array([0, 1]))[:, 0], expected, rtol=1e-6)


def test_ct_example():
    ndimage, (scan, labels) = pytest.importorskip("scipy.ndimage"), reslice_ct.phantom()
    volume, mask = reslice_ct.reslice(scan, labels, (32, 32, 32), spacing=3, degrees=90)
    z, y, x = 3 * (np.indices(volume.shape) - 15.5)
    radius = np.linalg.norm(np.stack([y, x, z], axis=-1) / reslice_ct.RADII, axis=-1)
    voxels = [z / 2.5 + 19.5, x / 0.7 + 63.5, -y / 0.7 + 63.5]
    assert_close(volume, ndimage.map_coordinates(scan, voxels, float, mode="grid-constant", cval=-1000), atol=0.51)
    assert volume.dtype == np.int16 and mask[radius < 0.95].all() and not mask[radius > 1.05].any()
