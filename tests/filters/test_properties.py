"""Random kernels, shapes, layouts and borders against the reference, with the same bits on every route."""

import numpy as np
import pytest

import xkern as xk
from tests.filters import reference
from tests.resample.reference import pack
from tests.support.compare import assert_close, assert_same_bits
from tests.support.data import disguises, random, threads
from xkern.cuda.resample import launches
from xkern.plans import resample_passes

pytestmark = pytest.mark.more

BORDERS = ["reflect", "reflect_101", "replicate", "wrap", "constant"]
SHAPES = [(1,), (700,), (1, 1), (2, 3), (37, 5), (21, 150), (70, 67), (1, 6, 3), (11, 9, 40)]


def some_kernels(rng, rank):
    """Of any length and sign, with zeros among the weights."""
    lengths = rng.choice([0, 1, 2, 3, 4, 7, 12, 23], rank)
    return [(rng.standard_normal(n) * (rng.random(n) > 0.2) / n).tolist() if n else None for n in lengths]


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("interleaved", [False, True])
def test_any_kernels_and_their_transposes(rng, border, interleaved, device):
    for number, size in enumerate(SHAPES * 2):
        x, grad = (random(rng, (2, 3, *size)) * (rng.random((2, 3, *size)) > 0.3) for _ in range(2))
        kernels, fill, letters = some_kernels(rng, len(size)), number % 3 // 2 * 1.5, "DHW"[-len(size) :]
        layout = f"N{letters}C" if interleaved else f"NC{letters}"
        options = {"border": border, "border_value": fill, "layout": layout}
        forward = xk.correlate(pack(x, layout), kernels, device=device, **options)
        backward = xk.correlate_backward(pack(grad, layout), kernels, device=device, **options)
        assert_close(forward, pack(reference.correlate(x, kernels, border, fill), layout), atol=2e-6, rtol=2e-6)
        expected = np.vdot(reference.correlate(x, kernels, border), grad)
        assert np.vdot(pack(x, layout), backward.astype(float)) == pytest.approx(expected, abs=1e-7 * x.size + 1e-5)
        with threads(3):
            assert_same_bits(xk.correlate(pack(x, layout), kernels, **options), forward)
            assert_same_bits(xk.correlate_backward(pack(grad, layout), kernels, **options), backward)


@pytest.mark.parametrize("border", BORDERS)
def test_long_rows_and_kernels_longer_than_their_axes(rng, border, device):
    for size, lengths in ((5, 9000), (3, 31)), ((3, 7), (70, 301)), ((90, 2), (300, 1)):
        x, kernels = random(rng, size), [rng.standard_normal(n) / n for n in lengths]
        forward = xk.correlate(x, kernels, border=border, device=device)
        backward = xk.correlate_backward(x, kernels, border=border, device=device)
        assert_close(forward, reference.correlate(x, kernels, border), atol=1e-6)
        assert np.vdot(x, backward) == pytest.approx(np.vdot(x, forward), abs=1e-4)
        with threads(3):
            assert_same_bits(xk.correlate(x, kernels, border=border), forward)
            assert_same_bits(xk.correlate_backward(x, kernels, border=border), backward)


@pytest.mark.parametrize("border", ["reflect", "reflect_101", "replicate"])
def test_a_gradient_that_folds_its_border_apart_is_the_transpose(rng, border, device):
    for size, lengths in ((30, 41), (22, 0)), ((9, 25), (2, 30)), ((12, 10, 11), (18, 3, 0)), ((14000,), (5,)):
        kernels, letters = [rng.standard_normal(n) / n if n else None for n in lengths], "DHW"[-len(size) :]
        assert resample_passes.folds_apart(size, [bytes(8 * max(n, 1)) for n in lengths])
        x, grad = random(rng, (4, 3, *size)), random(rng, (4, 3, *size))
        got = xk.correlate_backward(grad, kernels, border=border, layout=f"NC{letters}", device=device)
        expected = (reference.correlate(x, kernels, border) * grad).reshape(12, -1).sum(1)
        assert_close((x * got.astype(float)).reshape(12, -1).sum(1), expected, atol=1e-4)
        options = {"border": border, "layout": f"N{letters}C", "out_layout": f"NC{letters}"}
        assert_same_bits(xk.correlate_backward(pack(grad, options["layout"]), kernels, **options), got)


@pytest.mark.parametrize("layout", ["NCW", "NWC"])
def test_many_signals_keep_their_own_operands(rng, layout):
    whole, kernel = random(rng, (7, 6, 19)), rng.standard_normal(6)
    for channels in 6, 5:  # with 5, the batch and the channels are no single axis
        x = pack(whole, layout)
        x = x[:, :channels] if layout == "NCW" else x[..., :channels].copy()
        for shape in (7, 1, 1), (1, channels, 1), (1, 1, 19), (7, channels, 19):
            gain = random(rng, shape)
            got = xk.correlate(x, [kernel], post_ops=[xk.post.binary("mul", pack(gain, layout))], layout=layout)
            assert_close(got, pack(reference.correlate(whole[:, :channels], [kernel]) * gain, layout), atol=1e-5)


@pytest.mark.parametrize("border", BORDERS)
def test_without_tables_a_gpu_gives_the_same_bits(rng, border, cuda, monkeypatch):
    monkeypatch.setattr(launches, "FREE_TABLE_BYTES", 0)
    x, kernels = random(rng, 40), [rng.standard_normal(12)]
    for function in xk.correlate, xk.correlate_backward:
        assert_same_bits(function(x, kernels, border=border, device=cuda), function(x, kernels, border=border))


@pytest.mark.parametrize(
    ("source", "result", "tolerance"),
    [("uint8", "uint8", 0.501), ("int16", "float32", 0.02), ("float16", "float16", 1e-3), ("int32", "int32", 0.501),
     ("float64", "float64", 1e-14)],
)  # fmt: skip
def test_types_are_rounded_once(rng, source, result, tolerance, device):
    for size in (30, 200), (9, 12, 20):
        x, sigmas = random(rng, size, source), rng.uniform(0.7, 2, len(size)).tolist()
        got = xk.gaussian(x, sigmas, out_dtype=result, device=device)
        assert_close(got, reference.correlate(x, [*map(reference.gaussian_kernel, sigmas)]), atol=tolerance)
        assert_same_bits(got, xk.gaussian(x, sigmas, out_dtype=result))


@pytest.mark.parametrize("size", [(20, 37), (13, 8, 21)])
def test_layouts_post_ops_and_slabs(rng, size, device, monkeypatch):
    monkeypatch.setattr(resample_passes, "_HOST_SLAB_BYTES", 0)
    monkeypatch.setattr(resample_passes, "_GPU_SLAB_BYTES", 0)
    x, gain, letters = random(rng, (2, 3, *size)), random(rng, size), "DHW"[-len(size) :]
    slope = np.arange(size[0]).reshape(-1, *[1] * (len(size) - 1))
    steps = [xk.post.binary("mul", gain), xk.post.binary("add", slope.tolist()), xk.post.sum()]
    expected = reference.correlate(x, [[0.25] * 4] * len(size)) * gain + slope + 1
    out, options = np.ones_like(x), {"layout": f"N{letters}C", "out_layout": f"NC{letters}", "device": device}
    xk.box_filter(pack(x, options["layout"]), 4, post_ops=steps, out=out, **options)
    assert_close(out, expected, atol=1e-5)


def test_any_strides_and_the_source_as_out(rng, device):
    x = random(rng, (9, 20, 3))
    expected = xk.gaussian(x, 1.3, layout="HWC")
    for held in disguises(x).values():
        assert_same_bits(xk.gaussian(held, 1.3, layout="HWC", device=device), expected)
    assert_same_bits(xk.gaussian(x, 1.3, layout="HWC", out=x, device=device), expected)


@pytest.mark.parametrize("border", ["reflect", "wrap", "constant"])
@pytest.mark.parametrize("size", [(25, 60), (9, 12, 20)])
def test_nodata_is_left_out(rng, size, border, device):
    x, kernel = random(rng, size), reference.gaussian_kernel(0.8)
    for nodata in np.nan, -9999:
        x[rng.random(size) < 0.3] = x[np.isnan(x)] = nodata
        expected, is_doubtful = reference.mean_of_present(x, [kernel] * len(size), nodata, 0.5, border)
        got = xk.gaussian(x, [0.8] * len(size), nodata=nodata, border=border, device=device)
        assert_close(got[~is_doubtful], expected[~is_doubtful], atol=1e-6)
        assert_same_bits(got, xk.gaussian(x, [0.8] * len(size), nodata=nodata, border=border))
        assert 0 < np.isin(got, nodata).sum() + np.isnan(got).sum() < got.size


@pytest.mark.parametrize("border", BORDERS)
def test_slabs_of_a_volume_with_nodata_have_the_bits_of_the_whole(rng, border, device, monkeypatch):
    x = np.where(rng.random((2, 3, 23, 4, 9)) < 0.3, np.nan, random(rng, (2, 3, 23, 4, 9)))
    steps = [xk.post.binary("add", random(rng, (23, 1, 1)))]
    options = {"border": border, "border_value": 2, "nodata": np.nan, "post_ops": steps}
    expected = {size: xk.box_filter(x, (size, 2, 3), **options) for size in (2, 5, 10)}
    monkeypatch.setattr(resample_passes, "_HOST_SLAB_BYTES", 0)
    monkeypatch.setattr(resample_passes, "_GPU_SLAB_BYTES", 0)
    for size, whole in expected.items():  # with the layout named, no plan of the first call is used again
        assert_same_bits(xk.box_filter(x, (size, 2, 3), layout="NCDHW", device=device, **options), whole)


@pytest.mark.parametrize("size", [(15, 30), (5, 6, 9)])
def test_alpha_weighs_the_colours(rng, size, device):
    x, kernels = random(rng, (1, 4, *size), "uint8"), [[1 / 3] * 3] * len(size)
    x[:, 3] *= rng.random(size) > 0.5
    alpha = reference.correlate(x[:, 3:], kernels)
    colours = reference.correlate(x[:, :3] * x[:, 3:].astype(float), kernels) / np.maximum(alpha, 1e-30)
    got = xk.box_filter(x, [3] * len(size), alpha=True, device=device)
    assert_close(got, np.concatenate([colours, alpha], axis=1), atol=0.501)
