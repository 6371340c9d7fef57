import numpy as np
import pytest

from tests.support.data import bfloat16
from xkern import vision

Image = pytest.importorskip("PIL.Image")
from tests.pillow.reference import noise, preprocessed, side  # noqa: E402

FILTERS = "nearest", "box", "bilinear", "hamming", "bicubic", "lanczos"
MODES = "RGB", "RGB", "L", "RGBA", "LA", "P", "CMYK", "1"
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def _expected(images, size, fit, shorter=None, name="bilinear", fill=0):
    return np.stack([preprocessed(each, size, fit, shorter, Image.Resampling[name.upper()], fill) for each in images])


def _check_random_batches(rng, device, fit, longest):
    for name in FILTERS * 2:
        images = [noise(rng, mode, side(rng, longest) + 8, side(rng, longest) + 8) for mode in MODES]
        size, fill = (side(rng, 70), side(rng, 70)), rng.integers(0, 256, 3)
        shorter = max(size) + side(rng, 9) if fit == "crop" and rng.random() < 0.5 else None
        options = {"fit": fit, "shorter": shorter, "interpolation": name, "fill": fill, "device": device}
        ours = vision.preprocess(images, size, out_layout="NHWC", out_dtype="uint8", **options)
        np.testing.assert_array_equal(ours, _expected(images, size, fit, shorter, name, fill))


@pytest.mark.parametrize("fit", ["stretch", "crop", "pad"])
def test_the_pixels_are_pillows(fit, rng, device):
    _check_random_batches(rng, device, fit, 500 if device == "cpu" else 60)


@pytest.mark.parametrize("fit", ["stretch", "crop", "pad"])
def test_images_in_several_blocks_give_the_same(fit, rng, device, small_blocks):
    _check_random_batches(rng, device, fit, 120)


def test_a_batch_is_one_native_call(rng, only_directly):
    images = [noise(rng, "RGB", 900, 700), np.asarray(noise(rng, "RGBA", 300, 800)), noise(rng, "L", 70, 90)]
    expected = _expected([images[0], Image.fromarray(images[1]), images[2]], (320, 400), "pad", fill=114)
    with only_directly():
        ours = vision.preprocess(images, (320, 400), fit="pad", fill=114, scale=1)
    np.testing.assert_array_equal(ours, expected.transpose(0, 3, 1, 2))


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", bfloat16])
def test_values_have_the_bits_of_dividing_by_255_and_normalising(dtype, rng, device):
    images, work = [noise(rng, "RGB", 50, 30), noise(rng, "L", 20, 45)], "f8" if dtype == "float64" else "f4"
    pixels = _expected(images, (24, 28), "pad", fill=(0, 127.5, 255)).astype(work)
    expected = ((pixels / 255 - np.array(MEAN, work)) / np.array(STD, work)).transpose(0, 3, 1, 2).astype(dtype)
    options = {"mean": MEAN, "std": np.reshape(STD, (3, 1, 1)), "fill": [0, 127.5, 255], "device": device}
    ours = vision.preprocess(images, (24, 28), fit="pad", out_dtype=dtype, **options)
    assert ours.dtype == dtype and ours.flags.c_contiguous
    np.testing.assert_allclose(ours.astype(float), expected.astype(float), rtol=0, atol=1e-15 * (dtype == "float64"))


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA"])
def test_arrays_and_their_batches_give_what_images_do(mode, rng, device):
    images = [noise(rng, mode, 40, 30) for _ in range(3)]
    expected, batch = vision.preprocess(images, 17), np.stack([np.atleast_3d(each) for each in images])
    swapped = batch[..., [2, 1, 0, 3][: len(mode)]] if len(mode) > 2 else batch
    planar = np.ascontiguousarray(batch.transpose(0, 3, 1, 2)).transpose(0, 2, 3, 1)
    for given, order in (batch, "rgb"), (planar, "rgb"), (swapped, "bgr"), ([images[0], *swapped[1:].copy()], "BGR"):
        np.testing.assert_array_equal(vision.preprocess(given, 17, channel_order=order, device=device), expected)
    np.testing.assert_array_equal(vision.preprocess(np.asarray(images[0]), 17, device=device), expected[:1])
    np.testing.assert_array_equal(vision.preprocess(images[0], 17, device=device), expected[:1])


def test_more_images_than_one_launch_takes(rng, cuda):
    batch = rng.integers(0, 256, (300, 5, 4, 3), np.uint8)
    np.testing.assert_array_equal(vision.preprocess(batch, (3, 6), device=cuda), vision.preprocess(batch, (3, 6)))


def test_out_may_be_a_view_and_tensors_give_a_tensor(rng, device):
    torch = pytest.importorskip("torch")
    batch = rng.integers(0, 256, (2, 30, 40, 3), np.uint8)
    expected, room = vision.preprocess(batch, 16), np.zeros((2, 5, 16, 32), np.float32)
    assert vision.preprocess(batch, 16, out=(out := room[:, 3:0:-1, :, ::2]), device=device) is out
    np.testing.assert_array_equal(out, expected)
    assert not room[..., 1::2].any() and not room[:, [0, 4]].any()
    assert vision.preprocess(list(torch.from_numpy(batch)), 16, device=device).equal(torch.from_numpy(expected))


def test_no_images_give_an_empty_batch():
    assert vision.preprocess([], (4, 5)).shape == (0, 3, 4, 5)
    assert vision.preprocess(np.zeros((0, 9, 9, 3), np.uint8), 4, out_layout="NHWC").shape == (0, 4, 4, 3)


def test_placement():
    assert vision.placement((480, 640), (100, 50)) == (100, 50, 0, 0)
    assert vision.placement((375, 500), 224, fit="crop", shorter=256) == (256, 341, -16, -58)
    assert vision.placement((500, 375), (300, 100), fit="crop") == (300, 225, 0, -62)
    assert vision.placement((1080, 1920), 640, fit="pad") == (360, 640, 140, 0)
    assert vision.placement((1, 5000), 64, fit="pad") == (1, 64, 31, 0)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"size": 0}, ValueError, "size"),
        ({"fit": "fill"}, ValueError, "fit must be"),
        ({"shorter": 9}, ValueError, "needs fit 'crop'"),
        ({"fit": "crop", "shorter": 3}, ValueError, "cannot be cut"),
        ({"interpolation": "area"}, ValueError, "interpolation must be"),
        ({"mean": (1, 2)}, ValueError, "mean must be"),
        ({"std": (1, 0, 1)}, ValueError, "std must not be 0"),
        ({"out_dtype": "uint8", "mean": 0.5}, ValueError, "mean and std"),
        ({"out_dtype": "uint8", "scale": 0.5}, ValueError, "scale needs"),
        ({"out_dtype": "uint8", "fill": 256}, ValueError, "fill must be"),
        ({"out_dtype": "int16"}, TypeError, "out_dtype"),
        ({"channel_order": "grb"}, ValueError, "channel_order"),
        ({"out_layout": "CHW"}, ValueError, "out_layout"),
        ({"images": [np.zeros((6, 8, 3))]}, TypeError, r"images\[0\] must be .* uint8"),
        ({"images": np.zeros((2, 3, 6, 8), np.uint8)}, ValueError, "channels last"),
        ({"images": [np.zeros((1, 6, 8, 3), np.uint8)]}, ValueError, "must have the shape"),
        ({"images": [Image.new("RGB", (0, 4))]}, ValueError, "must have pixels"),
        ({"images": "cat.jpg"}, TypeError, r"images\[0\]"),
    ],
)
def test_bad_arguments_are_refused(options, error, words):
    with pytest.raises(error, match=f"^preprocess: .*{words}"):
        vision.preprocess(**{"images": Image.new("RGB", (8, 6)), "size": 4, **options})


def test_no_out_dtype_means_float32():
    assert vision.preprocess(Image.new("RGB", (8, 6)), 4, out_dtype=None).dtype == np.float32
