"""Where another library defines the same thing, xkern agrees with it."""

import numpy as np
import pytest
import torch

import xkern as xk
from tests.support.compare import assert_close
from tests.support.data import random

LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}


def some_sizes(rng, rank, least=1):
    return (tuple(rng.integers(least, 30, rank).tolist()) for _ in range(2))


@pytest.mark.parametrize(
    ("rank", "interpolation", "align_corners", "antialias"),
    [
        *((rank, "linear", corners, False) for rank in (1, 2, 3) for corners in (False, True)),
        (2, "cubic", False, False),
        (2, "cubic", True, False),
        (2, "linear", False, True),
        (2, "cubic", False, True),
    ],
)
def test_torch_values_and_gradients(rng, rank, interpolation, align_corners, antialias):
    rule = {"interpolation": interpolation, "antialias": antialias}
    rule["coordinates"] = "align_corners" if align_corners else "half_pixel"
    mode = "bicubic" if interpolation == "cubic" else LINEAR[rank]
    for _ in range(12):
        src_size, size = some_sizes(rng, rank, 2 if antialias else 1)
        x, grad = random(rng, (2, 2, *src_size), "float64"), random(rng, (2, 2, *size), "float64")
        leaf = torch.tensor(x, requires_grad=True)
        theirs = torch.nn.functional.interpolate(
            leaf, size, mode=mode, align_corners=align_corners, antialias=antialias
        )
        theirs.backward(torch.tensor(grad))
        assert_close(xk.resample(x, size, **rule), theirs.detach(), atol=1e-12)
        assert_close(xk.resample_backward(grad, src_size, **rule), leaf.grad, atol=1e-11)


def test_asymmetric_nearest_is_torchs_nearest(rng):
    x = random(rng, (1, 2, 13, 17))
    theirs = torch.nn.functional.interpolate(torch.tensor(x), (29, 7))
    assert np.array_equal(xk.resample(x, (29, 7), interpolation="nearest", coordinates="asymmetric"), theirs)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize("interpolation", ["linear", "cubic", "area"])
def test_opencv(rng, interpolation, dtype):
    cv2 = pytest.importorskip("cv2")
    for _ in range(12):
        src_size, size = some_sizes(rng, 2)
        src_size = np.add(src_size, size) if interpolation == "area" else src_size  # it is the same only when shrinking
        x = random(rng, (*src_size, 3), dtype)
        theirs = cv2.resize(x, size[::-1], interpolation=getattr(cv2, f"INTER_{interpolation.upper()}"))
        ours = xk.resample(x, size, interpolation=interpolation, layout="HWC")
        assert_close(ours, theirs, atol=1 if dtype == "uint8" else 5e-5)  # its positions are float32


@pytest.mark.parametrize("interpolation", ["linear", "cubic"])
def test_example_photograph_becomes_a_slot_of_a_batch(interpolation, device):
    pillow = pytest.importorskip("PIL.Image")
    from examples.preprocess_photograph import MEAN, PHOTOGRAPH, STD, preprocess

    image = pillow.open(PHOTOGRAPH)
    batch = np.full((3, 3, 96, 112), 9, np.float16)
    preprocess(np.asarray(image), batch[1], interpolation, device)
    assert (batch[::2] == 9).all()
    if interpolation == "linear":
        levels, slack = np.asarray(image.resize((112, 96), pillow.Resampling.BILINEAR)), 1
    else:
        bands = [band.convert("F").resize((112, 96), pillow.Resampling.BICUBIC) for band in image.split()]
        levels, slack = np.stack(bands, axis=-1), 1e-3
    expected = (levels - np.array(MEAN)) / STD
    assert_close(batch[1].transpose(1, 2, 0), expected, atol=slack / np.array(STD), rtol=2**-11)
