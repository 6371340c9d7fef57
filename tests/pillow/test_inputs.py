"""Pillow's images, and arrays whose colours lie as theirs do, in every operator."""

import gc

import numpy as np
import pytest

import xkern as xk
from tests.support.compare import assert_same_bits
from xkern.core import images

Image = pytest.importorskip("PIL.Image")
from tests.pillow.reference import noise  # noqa: E402

TURN = [[0.9, 0.2, 3], [-0.2, 0.9, 5]]
NORMALISED = {"out_layout": "CHW", "out_dtype": "float32", "post_ops": [xk.post.normalize([1, 2, 3], [4, 5, 6])]}
CALLS = {
    "resample": lambda x, **more: xk.resample(x, (9, 30), **more),
    "scaled": lambda x, **more: xk.resample(x, scale=0.5, box=(2, 3, 30, 20), **more),
    "many": lambda x, **more: xk.resample_many([x, x], (9, 30), **more),
    "gaussian": lambda x, **more: xk.gaussian(x, 1.2, **more),
    "warp": lambda x, **more: xk.warp(x, TURN, (20, 25), **more),
    "remap": lambda x, **more: xk.remap(x, np.indices((7, 9), "float32").T * 2.3, **more),
}


def _what_it_says(image):
    return {"layout": "HWC"[: np.ndim(image)], **({"alpha": True} if image.mode in ("LA", "RGBA") else {})}


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "CMYK", "I;16", "I;16B", "I", "F"])
@pytest.mark.parametrize("name", CALLS)
def test_an_image_needs_no_layout(name, mode, rng):
    image = noise(rng, "L" if mode == "F" else mode, 40, 33).convert(mode)
    assert_same_bits(CALLS[name](image), CALLS[name](np.array(image), **_what_it_says(image)))


def test_lrn_and_splines_know_an_images_layout(rng):
    image = noise(rng, "RGB", 40, 33)
    assert_same_bits(xk.spline_coefficients(image), xk.spline_coefficients(np.array(image), layout="HWC"))
    grey = noise(rng, "L", 9, 8).convert("F")
    with pytest.raises(ValueError, match="must have a C"):
        xk.lrn(grey)


def test_an_image_is_read_where_it_lies_and_kept_alive(rng):
    image = noise(rng, "RGB", 400, 330)
    expected, array = np.array(image), images.as_array(image)
    image.putpixel((0, 0), (1, 2, 3))
    expected[0, 0] = 1, 2, 3
    image.close()
    del image
    gc.collect()
    Image.new("RGB", (400, 330), "red")
    np.testing.assert_array_equal(array, expected)


def test_no_result_shares_an_images_memory(rng):
    image = noise(rng, "L", 8, 6)
    expected = np.array(image)
    results = xk.to_device(image, "cpu"), xk.reorder(image, "HW", "HW"), xk.resample(image, (6, 8))
    image.paste(0, (0, 0, 8, 6))
    for each in results:
        np.testing.assert_array_equal(each, expected)


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
@pytest.mark.parametrize("name", ["scaled", "warp", "remap"])
def test_only_a_part_of_a_large_image_is_copied(name, mode, rng, small_blocks, monkeypatch):
    image, regions, copied = noise(rng, mode, 1100, 1000), [], images.copied
    monkeypatch.setattr(images, "copied", lambda *given: regions.append(given[1]) or copied(*given))
    assert_same_bits(CALLS[name](image), CALLS[name](np.array(image), **_what_it_says(image)))
    assert 0 < np.max(regions) < 50


def test_an_image_goes_with_a_lazy_map(rng):
    da = pytest.importorskip("dask.array")
    image, positions = noise(rng, "RGB", 40, 33), rng.uniform(0, 30, (8, 9, 2))
    assert_same_bits(xk.remap(image, da.from_array(positions, (4, 5, 2))).compute(), xk.remap(image, positions))


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize("channels", [slice(3), slice(2, None, -1), None], ids=["padded", "both", "reversed"])
def test_colours_that_are_padded_or_reversed_shrink_without_a_copy(dtype, channels, rng, only_directly):
    for options in {}, {"antialias": True}, {"interpolation": "nearest"}, {"interpolation": "area"}, NORMALISED:
        height, width = rng.integers(2, 70, 2) * 2
        stored = (rng.random((height, width, 4 if channels else 3)) * 255).astype(dtype)
        view = stored[..., channels or slice(None, None, -1)]
        for size in (height // 2, width // 2), (rng.integers(1, height), rng.integers(1, width)):
            with only_directly():
                ours = xk.resample(view, size, layout="HWC", **options)
            assert_same_bits(ours, xk.resample(view.copy(), size, layout="HWC", **options))
    batch = np.stack([stored, stored[::-1]])[..., channels or slice(None, None, -1)]
    assert_same_bits(xk.resample(batch, (3, 2), layout="NHWC"), xk.resample(batch.copy(), (3, 2), layout="NHWC"))
    if dtype == "float32":
        assert_same_bits(*(xk.resample_backward(each, (3, 2), layout="HWC") for each in (view, view.copy())))
