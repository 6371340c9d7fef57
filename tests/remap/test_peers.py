"""Remap beside torch, OpenCV and SciPy, and the examples that use it."""

import numpy as np
import pytest
import torch

import xkern as xk
from examples import optical_flow, undistort, volume
from tests.remap.support import BORDERS
from tests.support.compare import assert_close, assert_same_bits
from tests.support.data import random


def like_torch(padding, align_corners):
    reflection = "reflect_101" if align_corners else "reflect"
    return {
        "border": {"zeros": "constant", "border": "replicate", "reflection": reflection}[padding],
        "coordinates": "normalized_align_corners" if align_corners else "normalized",
    }


def by_torch(x, grid, grad_out, mode, padding, align_corners):
    x, grid = (torch.tensor(each, requires_grad=True) for each in (x, grid))
    result = torch.nn.functional.grid_sample(x, grid, mode, padding, align_corners)
    result.backward(torch.tensor(grad_out))
    return result.detach().numpy(), x.grad.numpy(), grid.grad.numpy()


def by_xkern(x, grid, grad_out, **options):
    return (
        xk.remap(x, grid, **options),
        xk.remap_backward_data(grid, grad_out, x.shape, **options),
        xk.remap_backward_map(x, grid, grad_out, **options),
    )


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode, rank", [("bilinear", 2), ("nearest", 2), ("bicubic", 2), ("bilinear", 3)])
def test_grid_sample(rng, mode, rank, padding, align_corners):
    x, grad_out = random(rng, (2, 3, *(7, 11, 6)[:rank])), random(rng, (2, 3, *(9, 5, 4)[:rank]))
    grid = rng.uniform(-2.5, 2.5, (2, *grad_out.shape[2:], rank)).astype("float32")
    got = by_xkern(x, grid, grad_out, interpolation=mode, **like_torch(padding, align_corners))
    # A float32 coordinate near 16 is good to 1e-6, and the pixels' slopes reach about 5 (25 for normalized units).
    for pair, atol in zip(
        zip(got, by_torch(x, grid, grad_out, mode, padding, align_corners), strict=True),
        (2e-5, 2e-5, 2e-4),
        strict=True,
    ):
        assert_close(*pair, atol=atol)


@pytest.mark.parametrize("align_corners", [False, True])
def test_nearest_ties_of_a_normalized_grid_go_as_in_torch(align_corners):
    for width in (2, 8, 16, 17, 33):
        span = width - align_corners
        if span & (span - 1):  # the ties would not be exact
            continue
        x = np.arange(width, dtype="float32").reshape(1, 1, 1, -1)
        grid = np.zeros((1, 1, 2 * span + 1, 2), "float32")
        grid[..., 0] = np.linspace(-1, 1, 2 * span + 1)
        expected = torch.nn.functional.grid_sample(
            torch.tensor(x), torch.tensor(grid), "nearest", "zeros", align_corners
        )
        assert_same_bits(xk.remap(x, grid, interpolation="nearest", **like_torch("zeros", align_corners)), expected)


def test_torch_tensors_keep_their_memory_order(rng):
    x = torch.tensor(random(rng, (2, 8, 5, 6))).contiguous(memory_format=torch.channels_last)
    flow = torch.tensor(random(rng, (2, 2, 5, 6))).permute(0, 2, 3, 1)
    got = xk.remap(x, flow, coordinates="offset")
    assert got.is_contiguous(memory_format=torch.channels_last)
    assert_same_bits(got, xk.remap(x.contiguous().numpy(), flow.contiguous().numpy(), coordinates="offset"))


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("interpolation", ["nearest", "linear", "cubic"])
def test_opencv(rng, interpolation, border):
    cv2 = pytest.importorskip("cv2")
    image = random(rng, (21, 34, 3), "uint8")
    # OpenCV 5.1's cubic leaves its own border rule more than the image's shorter side beyond an edge.
    reach = 18 if interpolation == "cubic" else 80
    points = (rng.integers(-reach * 4, (np.array([34, 21]) + reach) * 4, (50, 60, 2)) / 4).astype("float32")
    flags = {"interpolation": getattr(cv2, f"INTER_{interpolation.upper()}"), "borderValue": (9, 99, 199)}
    expected = cv2.remap(image, points, None, borderMode=getattr(cv2, f"BORDER_{border.upper()}"), **flags)
    got = xk.remap(image, points, interpolation=interpolation, border=border, border_value=(9, 99, 199), layout="HWC")
    assert_close(got, expected, atol=interpolation != "nearest")


def test_undistort_example(rng, device):
    cv2 = pytest.importorskip("cv2")
    camera = undistort.CAMERA
    maps = cv2.initUndistortRectifyMap(camera, undistort.DISTORTION, None, camera, undistort.SIZE, cv2.CV_32FC1)
    assert_close(undistort.calibration_maps(), maps, atol=1e-4)
    frames, maps = random(rng, (3, 480, 640, 3), "uint8"), [each[::5, ::5].copy() for each in maps]
    white = {"borderMode": cv2.BORDER_CONSTANT, "borderValue": (255,) * 3}
    got = undistort.undistort(frames, *maps, device)
    assert_close(got, [cv2.remap(frame, *maps, cv2.INTER_LINEAR, **white) for frame in frames], atol=1)
    assert got.dtype == np.uint8 and (got[:, 0, 0] == 255).all()


def test_optical_flow_example():
    first, second, truth = optical_flow.frames_and_flow()
    error = np.linalg.norm(optical_flow.recover_flow(first, second) - truth, axis=-1)
    assert np.median(error) < 0.02 and error[4:-4, 4:-4].max() < 0.05  # linear interpolation is itself this far off


def test_optical_flow_example_gives_the_same_bits_on_a_gpu(cuda):
    first, second, _ = optical_flow.frames_and_flow(20)
    assert_same_bits(optical_flow.recover_flow(first, second, 4, cuda), optical_flow.recover_flow(first, second, 4))


def test_flow_gradients_agree_with_torch(rng):
    x, flow, grad_out = random(rng, (2, 3, 17, 17)), random(rng, (2, 17, 17, 2)), random(rng, (2, 3, 17, 17))
    grid = (flow.astype("float64") + np.moveaxis(np.indices((17, 17))[::-1], 0, -1)) / 8 - 1
    result, data, slopes = by_torch(x.astype("float64"), grid, grad_out.astype("float64"), "bilinear", "border", True)
    for pair in zip(by_xkern(x, flow, grad_out, coordinates="offset"), (result, data, slopes / 8), strict=True):
        assert_close(*pair, atol=5e-6)


def test_volume_example(device):
    ndimage = pytest.importorskip("scipy.ndimage")
    size, (scan, labels) = (12, 14, 15), volume.phantom((20, 33, 31))
    small, small_labels = volume.regrid(scan, labels, size)
    warped, mask = volume.deform(small, small_labels, volume.ripple(size), device)
    assert (warped.dtype, mask.dtype, warped.shape, mask.shape) == (np.int16, np.int64, size, size)
    assert warped.min() == volume.AIR and 1000 < warped.max() <= 1200
    assert set(np.unique(mask)) == set(np.unique(labels))
    coordinates = np.moveaxis(volume.ripple(size), -1, 0)[::-1]
    exact = ndimage.map_coordinates(small, coordinates, np.float64, order=1, mode="grid-constant", cval=volume.AIR)
    assert_close(warped, exact, atol=0.501)
    names, numbers = np.unique(small_labels, return_inverse=True)  # SciPy takes labels through float64
    assert_same_bits(mask, names[ndimage.map_coordinates(numbers, coordinates, order=0, mode="grid-constant")])
