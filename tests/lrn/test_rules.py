"""What lrn and its gradient promise, on both devices."""

import numpy as np
import pytest
import torch

import xkern as xk
from tests.lrn import reference
from tests.lrn.support import OPTIONS, both_passes
from tests.support import vectors
from tests.support.compare import assert_close, assert_same_bits
from tests.support.data import disguises, random, writable_disguises


def channels(*values, dtype="float32"):
    return np.array([values], dtype)


@pytest.mark.parametrize("case", vectors.cases("lrn"), ids=lambda case: case["id"])
def test_conformance(device, case):
    arrays = vectors.arrays("lrn", case)
    got = getattr(xk, case["op"])(*(arrays[name] for name in case["inputs"]), **case["params"], device=device)
    vectors.check(case, got, arrays["out"])


def test_alpha_is_divided_by_the_size(device):
    assert_close(xk.lrn(channels(10, 20, 30), k=2, device=device), [[5.884357, 11.768715, 17.653072]], rtol=4e-7)


@pytest.mark.parametrize(
    ("even_window", "result", "gradient"),
    [
        ("shrink", [1 / 2, 2 / 5, 3 / 10, 4 / 17], [0, -0.12, -0.08, -0.0519]),
        ("before", [1 / 2, 2 / 6, 3 / 14, 4 / 26], [-0.1111, -0.1168, -0.0559, -0.0089]),
        ("AFTER", [1 / 6, 2 / 14, 3 / 26, 4 / 17], [0.1111, -0.0805, -0.0494, -0.0874]),
    ],
)
def test_even_windows(device, even_window, result, gradient):
    x, options = channels(1, 2, 3, 4), {"alpha": 2, "beta": 1, "k": 1, "even_window": even_window, "device": device}
    assert_close(xk.lrn(x, 2, **options), [result], rtol=3e-7)
    assert_close(xk.lrn_backward(x, np.ones_like(x), 2, **options), [gradient], atol=5e-5)


@pytest.mark.parametrize(("shape", "divisor"), [((1, 1, 1), 3), ((1, 1, 1, 1), 9), ((1, 1, 1, 1, 1), 27)])
def test_the_divisor_never_shrinks(device, shape, divisor):
    got = xk.lrn(np.full(shape, 2, np.float32), 3, alpha=divisor, beta=1, mode="within", device=device)
    assert_close(got.ravel(), [2 / 5], rtol=3e-7)


def test_squares_do_not_overflow_float16(device):
    x = channels(300, -60000, 300, dtype="float16")
    assert_close(xk.lrn(x, device=device), reference.forward(x), rtol=2**-11)


@pytest.mark.parametrize("size", [5, 99])
@pytest.mark.parametrize("spike", [1e15, np.inf, np.nan])
def test_a_value_touches_only_the_windows_that_hold_it(rng, device, size, spike):
    x, g = random(rng, (1, 500)), random(rng, (1, 500))
    clean = both_passes(x, g, None, size=size, device=device, **OPTIONS)
    x[0, 250] = spike
    results = both_passes(x, g, None, size=size, device=device, **OPTIONS)
    for got, expected, reach in zip(results, clean, (size // 2, size // 2 * 2), strict=True):
        far = abs(np.arange(500) - 250) > reach
        assert_same_bits(got[0, far], expected[0, far])
    assert_close(results[0], reference.forward(x, size, **OPTIONS), rtol=1e-6)


@pytest.mark.parametrize("beta", [0.75, 0.5, 0.6, 2, 3, -1, 0, 300, 1e30])
@pytest.mark.parametrize(("alpha", "k"), [(5, 0), (5, -4), (-5, 1), (0, 1), (0, -1), (0, 1e-42), (5 * 2.0**124, 0)])
def test_ieee_decides_for_any_parameters(device, alpha, beta, k):
    x = channels(0, 0, 0, 0, 0, 0, 2, 0, 0, 0, 0, 0, -1, 0, 0, 0, 0, 0.5)
    with np.errstate(all="ignore"):
        omega = np.float32(k) + np.float32(alpha / 5) * reference.window_sum(x * x, (1,), 2, 2)
        expected = x * (omega.astype(np.float64) ** -float(np.float32(beta))).astype(np.float32)
    assert_close(xk.lrn(x, alpha=alpha, beta=beta, k=k, device=device), expected, rtol=1e-6 * max(1, min(beta, 20)))


@pytest.mark.parametrize("mode", ["across", "within"])
def test_padding_lanes_are_zero_even_when_k_is(rng, device, mode):
    x = random(rng, (1, 11, 3, 3))
    for result in both_passes(x, x, "nChw8c", k=0, mode=mode, device=device):
        assert_same_bits(result[:, 1, :, :, 3:], np.zeros((1, 3, 3, 5), np.float32))
        assert np.isfinite(result).all()


@pytest.mark.parametrize("size", [10**30, 10**5000], ids=["1e30", "1e5000"])
def test_an_endless_window_is_counted_and_not_walked(rng, device, size):
    x = random(rng, (1, 20000))
    expected = x * (1 + (size == 10**30) * 1e-3 * np.sum(x.astype(np.float64) ** 2)) ** -0.75
    assert_close(xk.lrn(x, size, alpha=1e27, device=device), expected, rtol=1e-6)


def test_a_wide_window_on_a_long_axis_is_accurate():
    x = np.full((1, 1, 3_000_001), 0.1, np.float32)
    got = xk.lrn(x, 2_000_001, alpha=1, beta=1, k=0, mode="within")
    assert_close(got[0, 0, 1_000_000:2_000_001], np.full(1_000_001, 10), rtol=2e-6)


@pytest.mark.parametrize("mode", ["across", "within"])
def test_any_array_gives_the_result_of_its_clean_copy(rng, device, mode):
    x, g = random(rng, (2, 7, 5, 9)), random(rng, (2, 7, 5, 9))
    options = {**OPTIONS, "mode": mode, "device": device}
    y, dx = both_passes(x, g, None, **options)
    for (name, odd_x), odd_g in zip(disguises(x).items(), reversed(disguises(g).values()), strict=True):
        assert_same_bits(xk.lrn(odd_x, **options), y)
        assert_same_bits(xk.lrn_backward(odd_x, odd_g, **options), dx)
        assert (odd_x == x).all() and (odd_g == g).all(), name
    for out in writable_disguises(np.zeros_like(x)).values():
        assert xk.lrn(x, out=out, **options) is out
        assert_same_bits(out, y)
    repeated = np.broadcast_to(g[:1, :, :1], x.shape)
    assert_same_bits(xk.lrn_backward(x, repeated, **options), xk.lrn_backward(x, repeated.copy(), **options))


def test_lists_and_layouts_without_a_batch(rng):
    x = random(rng, (1, 7, 5, 9), "float64")
    assert_same_bits(xk.lrn(x.tolist()), xk.lrn(x))
    for layout in ("CHW", "hwc"):
        image = reference.to_layout(x, layout.upper())
        assert_same_bits(xk.lrn(image, layout=layout), reference.to_layout(xk.lrn(x), layout.upper()))


def test_any_rank_without_a_layout(rng, device):
    x = random(rng, (2, 7, 2, 1, 3, 2, 3))
    assert_close(xk.lrn(x, device=device, **OPTIONS), reference.forward(x, **OPTIONS), rtol=1e-6)


def test_the_result_lies_in_memory_as_the_input_does():
    x = torch.ones(2, 7, 5, 9).contiguous(memory_format=torch.channels_last)
    assert xk.lrn(x).stride() == xk.lrn_backward(x, x.contiguous(), mode="within").stride() == x.stride()


def test_out_may_overlap_an_input(rng, device):
    memory = random(rng, (9, 40))
    expected = xk.lrn(memory[None, :8], **OPTIONS)
    assert_same_bits(xk.lrn(memory[None, :8], out=memory[None, 1:], device=device, **OPTIONS), expected)


@pytest.mark.parametrize("shape", [(0, 3, 4), (2, 0, 4), (2, 3, 0)])
@pytest.mark.parametrize("mode", ["across", "within"])
def test_empty(device, mode, shape):
    x = np.zeros(shape, np.float16)
    for result in both_passes(x, x, None, mode=mode, device=device):
        assert_same_bits(result, x)


X = np.ones((1, 2, 3, 3, 8), np.float32)


@pytest.mark.parametrize(
    ("wrong", "error", "message"),
    [
        ({"size": 0}, ValueError, "size must be at least 1, got 0"),
        ({"size": 2.5}, ValueError, "size must be an integer"),
        ({"size": "5"}, TypeError, "size must be an integer"),
        ({"alpha": np.nan}, ValueError, "alpha must be finite"),
        ({"beta": 10**400}, ValueError, "beta must be finite"),
        ({"k": None}, TypeError, "k must be a real number"),
        ({"mode": "along"}, ValueError, "mode must be one of 'across', 'within'"),
        ({"even_window": "left"}, ValueError, "even_window must be one of"),
        ({"layout": "NDHW"}, ValueError, "layout must have a C"),
        ({"layout": "NCHW"}, ValueError, "src must have 4 axes"),
        ({"layout": "nChw16c"}, ValueError, "the last axis of src must be 16"),
        ({"layout": "nChw8c", "channels": 8}, ValueError, "channels must be from 9 to 16"),
        ({"channels": 3}, ValueError, "channels must be 2"),
        ({"src": X.astype(np.int32)}, TypeError, "src must be one of float16"),
        ({"src": X.ravel()}, ValueError, "src must have the axes N and C"),
        ({"src": X[0, 0, 0], "mode": "within"}, ValueError, "mode 'within' needs src to have 1 to 3 spatial axes"),
        ({"src": X[None], "mode": "within"}, ValueError, "mode 'within' needs src to have 1 to 3 spatial axes"),
        ({"src": X[:, :1]}, ValueError, "out must have the result's shape"),
    ],
)
def test_refusals(device, wrong, error, message):
    arguments, out = {"src": X, **wrong}, np.full_like(X, 7)
    with pytest.raises(error, match=f"^lrn: {message}"):
        xk.lrn(**arguments, out=out, device=device)
    with pytest.raises(error, match=f"^lrn_backward: {message}"):
        xk.lrn_backward(**arguments, grad_out=arguments["src"], out=out, device=device)
    assert (out == 7).all()


def test_grad_out_must_match_src():
    with pytest.raises(TypeError, match="grad_out must have the dtype of src, float32, got float64"):
        xk.lrn_backward(X, X.astype(np.float64))
    with pytest.raises(ValueError, match="grad_out must have the shape of src"):
        xk.lrn_backward(X, X[0])


@pytest.mark.parametrize("size", [4, 5])
def test_agrees_with_torch(rng, size):
    x, g = (torch.from_numpy(random(rng, (2, 9, 5, 6))) for _ in range(2))
    options = {**OPTIONS, "beta": 0.6, "even_window": "before"}
    y, dx = xk.lrn(x, size, **options), xk.lrn_backward(x, g, size, **options)
    expected = torch.nn.functional.local_response_norm(x.requires_grad_(), size, beta=0.6, **OPTIONS)
    assert_close(y, expected.detach(), rtol=1e-6)
    assert_close(dx, torch.autograd.grad(expected, x, g)[0], atol=1e-6)


@pytest.mark.parametrize("mode", ["across", "within"])
def test_new_shapes_are_planned_by_the_driver(mode, only_directly, rng):
    for _ in range(20):
        x, g = rng.standard_normal((2, *rng.integers(1, 24, 4)), np.float32)
        described = xk.lrn(x.astype(">f4"), mode=mode), xk.lrn_backward(x.astype(">f4"), g, mode=mode)
        channels_last = np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)
        with only_directly():
            assert_same_bits(xk.lrn(channels_last, mode=mode), described[0])
            assert_same_bits(xk.lrn_backward(x, g, mode=mode, out=g), described[1])
            assert_same_bits(xk.lrn(x, mode=mode, out=x), described[0])


@pytest.mark.parametrize("beta", [2**20, 1e300])
def test_an_enormous_beta_keeps_nan(beta, device):
    x = np.float32([0, 0, 1, np.nan, 1, 2, 2]).reshape(1, -1, 1, 1)
    expected = np.float32([0, 0, np.nan, np.nan, np.nan, 0, 0]).reshape(x.shape)
    assert np.array_equal(xk.lrn(x, size=3, alpha=1, beta=beta, device=device), expected, equal_nan=True)
