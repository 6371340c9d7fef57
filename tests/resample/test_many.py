"""`resample_many`: each result has the bits of its own `resample` call."""

import numpy as np
import pytest

import xkern as xk
from tests.resample.test_boxes import some_box
from tests.support.compare import assert_close, assert_same_bits
from tests.support.data import disguises, random, threads

SIDES = [(1, 1), (37, 50), (90, 31), (200, 161), (48, 64), (49, 5)]
TO_TENSOR = {"out_dtype": "float32", "post_ops": [xk.post.normalize([1, 2, 3], [4, 5, 6])]}


@pytest.mark.parametrize(
    ("dtype", "layout", "out_layout", "options"),
    [
        ("uint8", "HWC", "NCHW", {"antialias": True, **TO_TENSOR}),
        ("uint8", "HWC", None, {}),
        ("float32", "CHW", None, {"interpolation": "cubic"}),
        ("float32", "CHW", "NHWC", {"interpolation": ("area", "lanczos")}),
        ("int64", "HWC", "nChw8c", {"interpolation": "nearest"}),
        ("uint8", "HWC", None, {"antialias": True, "alpha": True}),
        ("uint8", "CHW", None, {"interpolation": "area", "nodata": 7}),
    ],
    ids=str,
)
@pytest.mark.parametrize("has_boxes", [False, True])
def test_each_result_is_its_own_calls(rng, dtype, layout, out_layout, options, has_boxes, device):
    images = [random(rng, (*each, 3) if layout == "HWC" else (3, *each), dtype) for each in SIDES]
    index = [3, 1, 3, 0, 5, 3, 2] if has_boxes else range(len(images))
    boxes = [some_box(rng, SIDES[i]) if has_boxes else None for i in index]
    options = {"layout": layout, "out_layout": out_layout or "N" + layout, **options}
    chosen = {"boxes": np.array(boxes), "index": np.uint8(index)} if has_boxes else {}
    with threads(3):
        batch = xk.resample_many(images, (24, 28), device=device, **chosen, **{**options, "out_layout": out_layout})
    own = [xk.resample(images[i], (24, 28), box=box, **options) for i, box in zip(index, boxes, strict=True)]
    assert_same_bits(batch, np.concatenate(own))


def test_signals_volumes_and_extreme_shrinks(rng, device):
    for shapes, size in ([(5,), (9000,), (300_000,), (70,)], (4,)), ([(3, 20, 9), (12, 5, 40)], (6, 7, 8)):
        images = [random(rng, shape) for shape in shapes]
        own = [xk.resample(image, size, interpolation="area") for image in images]
        assert_same_bits(xk.resample_many(images, size, interpolation="area", device=device), np.stack(own))


def test_more_images_than_one_launch_takes(rng, device):
    images = [random(rng, (2 + n % 7, 3 + n % 5)) for n in range(300)]
    assert_same_bits(
        xk.resample_many(images, (4, 4), device=device), np.stack([xk.resample(x, (4, 4)) for x in images])
    )


def test_images_as_users_hold_them(rng):
    x = random(rng, (9, 12, 3), "int16")
    held = [*disguises(x).values(), np.ascontiguousarray(x.transpose(2, 0, 1)).transpose(1, 2, 0)]
    expected = xk.resample(x, (5, 20), layout="HWC")
    assert_same_bits(xk.resample_many(tuple(held), (5, 20), layout="HWC"), np.stack([expected] * len(held)))
    assert_same_bits(xk.resample_many(np.stack([x, x]), (5, 20), layout="HWC"), np.stack([expected] * 2))


def test_boxes_of_the_only_image_or_of_each(rng):
    x, y, boxes = random(rng, (9, 12)), random(rng, (7, 8)), [(0, 0, 4, 4), (2, 1, 7.5, 6)]
    for images in [x], [x, y]:
        own = [xk.resample(images[k % len(images)], (3, 3), box=box) for k, box in enumerate(boxes)]
        assert_same_bits(xk.resample_many(images, (3, 3), boxes=boxes), np.stack(own))
    assert xk.resample_many([x], (3, 3), boxes=np.zeros((0, 4))).shape == (0, 3, 3)


def test_operands_and_out_belong_to_the_batch(rng, device):
    images, gains, held = [random(rng, each) for each in SIDES], random(rng, (6, 1, 1)), random(rng, (6, 8, 9))
    out, chain = held.copy(), [xk.post.binary("mul", gains), xk.post.sum()]
    assert xk.resample_many(images, (8, 9), antialias=True, post_ops=chain, out=out, device=device) is out
    assert_same_bits(out, xk.resample_many(images, (8, 9), antialias=True) * gains + held)


def test_pillow_images_bring_their_own_alpha_and_palettes_are_only_picked(rng):
    pillow = pytest.importorskip("PIL.Image")
    pixels = random(rng, (8, 8, 4), "uint8")
    batch = xk.resample_many([pillow.fromarray(pixels), pixels], 3, layout="HWC")
    assert_same_bits(batch, np.stack([xk.resample(pixels, 3, layout="HWC", alpha=each) for each in (True, False)]))
    mask = pillow.fromarray(np.uint8([[0, 2]])).convert("P")
    assert xk.resample_many([mask], (1, 3), interpolation="nearest").tolist() == [[[0, 2, 2]]]
    assert xk.resample(mask, (1, 3), interpolation="NEAREST").tolist() == [[0, 2, 2]]
    with pytest.raises(TypeError, match=r"images\[0\] is a Pillow image in mode P"):
        xk.resample_many([mask], (1, 3))


RGB = np.ones((4, 5, 3), "float32")


@pytest.mark.parametrize(
    ("error", "message", "arguments"),
    [
        (TypeError, r"images\[1\] must have the dtype of images\[0\]", {"images": [RGB, RGB.astype("uint8")]}),
        (ValueError, r"images\[1\] must have the 3 channels", {"images": [RGB, RGB[..., :2]]}),
        (ValueError, r"images\[1\] must have 3 axes", {"images": [RGB, RGB[..., 0]]}),
        (ValueError, r"images\[1\]: a source axis of length 0", {"images": [RGB, RGB[:0]]}),
        (ValueError, "at least one image", {"images": []}),
        (TypeError, "put a single image in a list", {"images": RGB, "layout": None}),
        (ValueError, "layout must describe one image", {"images": [RGB[None]] * 2, "layout": "NHWC"}),
        (ValueError, "out_layout must start with N", {"out_layout": "CHW"}),
        (ValueError, r"images\[1\]: boxes\[1\] must overlap", {"boxes": [(0, 0, 2, 2), (7, 0, 9, 2)]}),
        (ValueError, "a box for each of the 2 images, got 3", {"boxes": np.ones((3, 4))}),
        (TypeError, r"boxes\[0\] must be \(left, top", {"images": [RGB], "boxes": (0, 0, 2, 2)}),
        (ValueError, r"index\[1\] must be from 0 to 1, got -1", {"index": [0, -1]}),
        (ValueError, r"index\[0\] must be from 0 to 1, got 2", {"index": [2, 0]}),
        (TypeError, r"index\[0\] must be an integer", {"index": np.zeros(2)}),
        (ValueError, "an entry for each of the 2 boxes", {"index": [0], "boxes": [(0, 0, 2, 2)] * 2}),
        (ValueError, "out must have the result's shape", {"index": [0]}),
    ],
)
def test_refusals_name_the_image_and_leave_out_untouched(error, message, arguments):
    out = np.full((2, 2, 2, 3), 7, "float32")
    with pytest.raises(error, match=f"^resample_many: .*{message}"):
        xk.resample_many(**{"images": [RGB, RGB], "size": (2, 2), "layout": "HWC", "out": out, **arguments})
    assert (out == 7).all()


def test_example_training_batch(rng):
    pillow = pytest.importorskip("PIL.Image")
    from examples.training_batch import MEAN, PHOTOGRAPH, STD, random_box, training_batch

    image = pillow.open(PHOTOGRAPH)
    boxes = [random_box(rng, image.height, image.width) for _ in range(6)]
    assert {left < right for left, _, right, _ in boxes} == {False, True}
    for result, (left, top, right, bottom) in zip(training_batch([image], boxes, [0] * 6, 64), boxes, strict=True):
        crop = image.resize((64, 64), pillow.Resampling.BILINEAR, (min(left, right), top, max(left, right), bottom))
        levels = np.asarray(crop)[:, :: 1 if left < right else -1]
        assert_close(result.transpose(1, 2, 0), (levels - np.array(MEAN)) / STD, atol=1 / np.array(STD), rtol=2**-11)


@pytest.mark.parametrize("argument", ["index", "boxes"])
def test_a_result_that_is_too_big_is_refused_before_the_entries_are_read(argument, device):
    entries = np.broadcast_to(np.int64(-1), (10**6, 4) if argument == "boxes" else 10**6)  # each is wrong too
    with pytest.raises(MemoryError, match="too big"):
        xk.resample_many([np.ones((4, 4), "f4")], (10**4, 10**4), device=device, **{argument: entries})
