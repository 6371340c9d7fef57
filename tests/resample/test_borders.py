"""What lies beyond the source."""

import numpy as np
import pytest

import xkern as xk
from tests.resample import reference
from tests.resample.test_boxes import some_box
from tests.support.compare import assert_close, assert_same_bits
from tests.support.data import random, threads
from xkern.cuda.resample import launches

pytestmark = pytest.mark.more

BORDERS = ["replicate", "constant", "reflect", "reflect_101", "wrap", "fill"]
RULES = [
    *({"interpolation": name} for name in ("nearest", "linear", "area", "bspline", "spline")),
    {"interpolation": "lanczos", "antialias": True},
]
SIZES = [((23,), (9,)), ((1, 2), (7, 3)), ((17, 30), (40, 9)), ((6, 9, 11), (4, 13, 5)), ((70, 90), (61, 127))]


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("rule", RULES, ids=str)
def test_a_border_extends_the_source_and_the_gradient_is_the_transpose(rng, rule, border, device):
    for number, (src_size, size) in enumerate(SIZES * 2):
        x, grad = random(rng, src_size), random(rng, size)
        box, fill = some_box(rng, src_size) if number >= len(SIZES) else None, number % 3
        options = {"box": box, "border": border, **rule}
        forward = xk.resample(x, size, border_value=fill, device=device, **options)
        backward = xk.resample_backward(grad, src_size, border_value=fill, device=device, **options)
        assert_close(forward, reference.with_border(x, size, fill=fill, **options), atol=1e-5)
        assert_same_bits(forward, xk.resample(x, size, border_value=fill, **options))
        assert_same_bits(backward, xk.resample_backward(grad, src_size, **options))
        probe = random(rng, src_size)
        expected = np.vdot(reference.with_border(probe, size, **options), grad)
        assert np.vdot(probe, backward.astype(float)) == pytest.approx(expected, abs=2e-6 * grad.size)


@pytest.mark.parametrize("border", ["reflect", "wrap"])
@pytest.mark.parametrize("width", [3000, 40000])
def test_outputs_far_apart_share_a_sample_of_the_gradient(rng, border, width):
    beyond = 200
    grad, expected = random(rng, (3, width + 2 * beyond)), np.zeros((3, width))
    samples = np.pad(np.arange(width), beyond, "symmetric" if border == "reflect" else "wrap")
    np.add.at(expected, (slice(None), samples), grad)
    got = xk.resample_backward(grad, (3, width), box=(-beyond, 0, width + beyond, 3), border=border)
    assert_close(got, expected, atol=1e-6)


@pytest.mark.parametrize("border", BORDERS[1:])
def test_without_tables_a_gpu_gives_the_same_bits(rng, border, cuda, monkeypatch):
    monkeypatch.setattr(launches, "FREE_TABLE_BYTES", 0)
    options = {"box": (-30.5, 70), "border": border, "interpolation": "lanczos", "antialias": True}
    for function, x, size in (xk.resample, random(rng, 50), 31), (xk.resample_backward, random(rng, 31), 50):
        assert_same_bits(function(x, size, device=cuda, **options), function(x, size, **options))


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("interpolation", ["nearest", "linear"])
def test_a_fill_for_each_channel_in_any_layout_goes_through_the_post_ops(rng, border, interpolation, device):
    x, fill, box = random(rng, (2, 5, 9, 40), "uint8"), [3, 255, 0, 7, 114], (-9, -2.5, 47, 13)
    options = {"box": box, "border": border, "interpolation": interpolation}
    expected = reference.with_border(x, (20, 70), fill=np.reshape(fill, (5, 1, 1)), **options)
    options |= {"border_value": fill, "device": device}
    for layout in "NCHW", "NHWC", "nChw8c":
        got = xk.resample(reference.pack(x, layout), (20, 70), layout=layout, channels=5, **options)
        assert_close(got, reference.pack(expected, layout), atol=0.501)
    halved = {"out_dtype": "float32", "post_ops": [xk.post.binary("mul", np.float32([[[[0.5]]], [[[2]]]]))]}
    options["boxes"] = [options.pop("box")] * 2
    got = xk.resample_many(
        list(reference.pack(x, "NHWC")), (20, 70), layout="HWC", out_layout="NCHW", **halved, **options
    )
    assert_close(got, expected * np.reshape([0.5, 2], (2, 1, 1, 1)), atol=2e-4)


@pytest.mark.parametrize("border", ["constant", "fill"])
def test_the_fill_has_the_results_type(border, device):
    x, options = np.uint8([10, 20]), {"box": (-4, 2), "border": border, "device": device}
    assert xk.resample(x, 6, border_value=-1, **options).tolist() == [0, 0, 0, 0, 10, 20]
    assert xk.resample(x, 6, border_value=-1, out_dtype="int16", **options).tolist() == [-1, -1, -1, -1, 10, 20]
    assert xk.resample(x, 6, border_value=2**31 - 2, out_dtype="int32", **options)[0] == 2**31 - 2
    assert_close(xk.resample(x, 6, border_value=np.nan, out_dtype="float32", **options), [*[np.nan] * 4, 10, 20])
    labels = np.int64([2**60 + 1, 5])
    got = xk.resample(labels, 6, border_value=2**62 + 1, interpolation="nearest", **options)
    assert got.tolist() == [2**62 + 1] * 4 + labels.tolist()


def test_under_fill_nothing_inside_is_blended_with_it(device):
    got = xk.resample(np.float32([10, 20]), 8, box=(-1, 3), border="fill", border_value=np.inf, device=device)
    assert got.tolist() == [np.inf, np.inf, 10, 12.5, 17.5, 20, np.inf, np.inf]


@pytest.mark.parametrize("border", BORDERS[:-1])
@pytest.mark.parametrize("fill", [None, 0, 7.5])
def test_beyond_a_source_with_nodata_lies_nodata_unless_a_fill_is_given(rng, border, fill, device):
    x = np.where(rng.random((30, 40)) < 0.2, -9999, rng.integers(100, 500, (30, 40))).astype("int16")
    options, masking = {"box": (-6.25, -3, 44, 35.5), "border": border}, {"nodata": -9999, "min_valid": 0.3}
    expected, is_doubtful = reference.with_border(
        x, (45, 31), fill=-9999 if fill is None else fill, resize=reference.without_nodata, **options, **masking
    )
    got = xk.resample(x, (45, 31), border_value=fill, out_dtype="float32", device=device, **options, **masking)
    assert_close(got[~is_doubtful], expected[~is_doubtful], atol=1e-3)


def test_an_output_outside_is_nodata_or_exactly_the_fill(device):
    x, options = np.float32([np.nan, 4]), {"box": (-1, 3), "border": "fill", "nodata": np.nan, "device": device}
    doubled = [xk.post.binary("mul", 2)]
    assert_close(xk.resample(x, 4, post_ops=doubled, **options), [np.nan, np.nan, 8, np.nan])
    assert_close(xk.resample(x, 4, post_ops=doubled, border_value=3, **options), [6, np.nan, 8, 6])


@pytest.mark.parametrize("border", BORDERS)
def test_a_box_may_lie_wholly_beyond_a_border(rng, border, device):
    x, options = random(rng, (8, 9)), {"box": (40, -31.5, 52, -20), "border": border}
    expected = reference.with_border(x, (5, 20), fill=2, **options)
    assert_close(xk.resample(x, (5, 20), border_value=2, device=device, **options), expected, atol=1e-5)


@pytest.mark.parametrize("border", ["reflect", "wrap"])
def test_long_rows_and_long_windows_at_any_thread_count(rng, border):
    for src_size, size in ((6, 9000), (5, 4000)), ((700, 500), (3, 2)):
        x, grad, options = random(rng, src_size), random(rng, size), {"border": border, "antialias": True}
        expected = xk.resample(x, size, **options), xk.resample_backward(grad, src_size, **options)
        assert np.vdot(expected[0], grad) == pytest.approx(np.vdot(x, expected[1]), abs=1e-3)
        with threads(3):
            assert_same_bits(xk.resample(x, size, **options), expected[0])
            assert_same_bits(xk.resample_backward(grad, src_size, **options), expected[1])
    assert_close(expected[0], reference.with_border(x, size, **options), atol=1e-6)


def test_refusals():
    x = np.ones((4, 5, 3))
    with pytest.raises(ValueError, match="^resample: border must be one of .*'fill'"):
        xk.resample(x, 2, layout="HWC", border="mirror")
    with pytest.raises(ValueError, match="^resample: border_value must be one number, or one for each of 3 channels"):
        xk.resample(x, 2, layout="HWC", border="constant", border_value=(1, 2))
    with pytest.raises(ValueError, match=r"^resample: a box that is averaged .* 2\*\*32"):
        xk.resample(x, 2, layout="HWC", border="wrap", box=(0, 0, 1e12, 4), interpolation="area")
