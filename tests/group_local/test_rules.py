import itertools
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import xkern as xk
from examples import keras_locally_connected
from tests.group_local.layers import Layer, assert_all_same_bits
from tests.support import vectors
from tests.support.compare import assert_close, assert_same_bits
from tests.support.data import bfloat16, disguises, random, threads, writable_disguises

HUGE = 10**30
# One of each kind of kernel, on either device.
THIN, DENSE = Layer(5, 3, 2, size=(4, 9), padding=1, groups=2), Layer(19, 9, 11, size=(3, 4), padding=1)
ALONE = Layer(1, 16, 16, size=(3, 4), padding=1)
each_kind = pytest.mark.parametrize("layer", [THIN, DENSE, ALONE], ids=["thin", "dense", "alone"])


@pytest.mark.parametrize("case", vectors.cases("group_local"), ids=lambda case: case["id"])
def test_conformance(case, device):
    arrays = vectors.arrays("group_local", case)
    inputs = {name: arrays[name] for name in case["inputs"]}
    vectors.check(case, getattr(xk, case["op"])(**inputs, **case["params"], device=device), arrays["out"])


def test_a_case_worked_by_hand(device):
    x, w = np.arange(1, 7, dtype="f4").reshape(1, 2, 1, 3), np.arange(1, 9, dtype="f4").reshape(2, 1, 2, 1, 1, 2, 1)
    results = Layer(stride=(1, 2), padding=(0, 1)).passes(x, w, None, np.ones((1, 2, 1, 2), "f4"), device)
    assert [each.ravel().tolist() for each in results] == [
        [2, 18, 24, 83],
        [2, 3, 4, 6, 7, 8],
        [0, 1, 2, 3, 0, 4, 5, 6],
    ]


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_equal_filters_make_torchs_convolution(rng, rank, device):
    layer = Layer(5, 3, 2, (6, 5, 9)[-rank:], (2, 3, 3)[-rank:], (1, 2, 2)[-rank:], 2, (2, 1, 3)[-rank:], 2, "float64")
    x, w, _, dy = layer.random(rng)
    shared = torch.tensor(random(rng, (4, 3, *layer.taps), "float64"), requires_grad=True)
    source, positions = torch.tensor(x, requires_grad=True), tuple(range(1, rank + 1))
    w[...] = np.expand_dims(np.moveaxis(shared.detach().numpy().reshape(2, 2, 3, *layer.taps), 1, -1), positions)
    result = getattr(torch.nn.functional, f"conv{rank}d")(source, shared, groups=2, **layer.options)
    result.backward(torch.tensor(dy))
    y, dx, dw = layer.passes(x, w, None, dy, device)
    assert_close(y, result.detach(), atol=1e-12)
    assert_close(dx, source.grad, atol=1e-12)
    assert_close(np.moveaxis(dw.sum(positions), -1, 1).reshape(shared.shape), shared.grad, atol=1e-12)


def test_the_gradients_are_the_adjoints(rng, device):
    layer = THIN._replace(stride=(2, 3), dilation=(1, 2), dtype="float64")
    x, w, _, dy = layer.random(rng)
    y, dx, dw = layer.passes(x, w, None, dy, device)
    assert_close([np.vdot(dx, x), np.vdot(dw, w)], [np.vdot(y, dy)] * 2, atol=1e-11)


@each_kind
def test_the_documented_order_of_each_sum(rng, layer, device):
    """Products of halves are exact in float32, so NumPy's separate steps round as a fused one does."""
    layer = layer._replace(groups=1)
    x, w, bias, dy = (each.astype("f2").astype("f4") for each in layer.random(rng))
    y, dx, dw = np.zeros_like(dy), np.zeros_like(x), np.zeros_like(w)
    for i, j, c, u, v in itertools.product(*map(range, w.shape[1:-1])):
        if 0 <= i + u - 1 < x.shape[2] and 0 <= j + v - 1 < x.shape[3]:
            pixel = (slice(None), c, i + u - 1, j + v - 1)
            y[..., i, j] += x[pixel][:, None] * w[0, i, j, c, u, v]
            for k in range(layer.outputs):
                dx[pixel] += dy[:, k, i, j] * w[0, i, j, c, u, v, k]
            for n in range(layer.batch):
                dw[0, i, j, c, u, v] += x[pixel][n] * dy[n, :, i, j]
    assert_all_same_bits(layer.passes(x, w, bias, dy, device), [y + bias, dx, dw])


@each_kind
def test_non_finite_numbers_reach_only_the_taps_that_are_inside(rng, layer, device):
    x, w, bias, dy = layer.whole_numbers(rng)
    w[:, 0, :, :, 0], w[:, :, -1, :, :, -1] = np.nan, np.inf  # all on the padding
    assert all(np.isfinite(result).all() for result in layer.passes(x, w, bias, dy, device))
    x[0, 0, 0, 0], x[-1, -1, -1, -1], dy[0, 0, 0, 0], w[0, 1, 2, 0, 1, 1, 0] = np.inf, np.nan, -np.inf, np.inf
    layer.check([x, w, bias, dy], device)


@each_kind
def test_a_sum_that_underflows_keeps_its_sign(layer, device):
    x, w, _, dy = (np.full(shape, 1e-30, "f4") for shape in layer.shapes())
    y, dx, _ = layer.passes(x, -w, None, dy, device)
    dw = layer.passes(-x, w, None, dy, device)[2]
    assert np.signbit(y).all() and np.signbit(dx).all() and np.signbit(dw[:, 1, 1]).all()
    assert not np.signbit(dw[:, 0, :, :, 0]).any()


@pytest.mark.parametrize(("dtype", "big"), [(np.float16, 2048), (bfloat16, 256)], ids=str)
def test_half_types_round_once_and_to_even(dtype, big, device):
    x = np.array([[big, 1, 0], [big, 1, 2], [big, 1, 1], [big, 1, -big], [0, 0, 0]], dtype)[:, :, None]
    y = xk.group_local(x, np.ones((1, 1, 3, 1, 2), dtype), device=device)
    assert_same_bits(y[:, 0, 0], np.array([big, big + 4, big + 2, 1, 0], dtype))


@pytest.mark.parametrize(
    "options",
    [
        {"stride": HUGE},
        {"stride": HUGE, "padding": HUGE},
        {"stride": HUGE, "padding": HUGE + 2},
        {"dilation": HUGE, "padding": HUGE},
        {"stride": HUGE, "dilation": HUGE, "padding": 3 * HUGE},
        {"stride": HUGE + 1, "dilation": HUGE, "padding": 3 * HUGE},
        {"stride": HUGE, "dilation": 2 * HUGE + 1, "padding": 4 * HUGE},
        {"stride": 3 * HUGE, "padding": 2 * HUGE},
        {"stride": (2**31, 2**62), "padding": (2**31, 2**62)},
        {"stride": (1, 2**63), "dilation": (2**40, 1), "padding": (2**40, 2**63)},
    ],
    ids=str,
)
@each_kind
def test_huge_parameters_give_exact_results(rng, layer, options, device):
    layer = layer._replace(**options)
    layer.check(layer.whole_numbers(rng), device)


def test_no_unfolded_copy_is_made(rng):
    layer = Layer(48, 8, 2, size=(128, 128), taps=3, dilation=(40, 1))  # tracemalloc misses results of 30 MB
    x, w, bias, dy = layer.random(rng)
    layer.passes(x, w, bias, dy)
    for operator, arguments in (
        (xk.group_local, (x, w)),
        (xk.group_local_backward_data, (w, dy, x.shape)),
        (xk.group_local_backward_weight, (x, dy, w.shape)),
    ):
        tracemalloc.start()
        with threads(1), ThreadPoolExecutor(1) as caller:  # a new thread has no scratch yet
            result = caller.submit(operator, *arguments, **layer.options).result()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert 0 < peak - result.nbytes < x.nbytes / 10


@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
def test_the_keras_example_reproduces_the_layers_formula(rng, data_format, device):
    last = data_format == "channels_last"
    images = random(rng, (5, 8, 9, 3) if last else (5, 3, 8, 9))
    kernel, bias = random(rng, (3 * 8, 3 * 2 * 3, 2)), random(rng, (3, 8, 2))
    windows = [(slice(2 * i, 2 * i + 3), slice(j, j + 2)) for i in range(3) for j in range(8)]
    patches = np.stack([images[(slice(None),) * (2 - last) + window].reshape(5, -1) for window in windows])
    products = (patches.astype("f8") @ kernel).reshape(3, 8, 5, 2)
    expected = products.transpose(2, 0, 1, 3) + bias if last else products.transpose(2, 3, 0, 1) + bias.reshape(2, 3, 8)
    loaded = keras_locally_connected.load(kernel, bias, (3, 2), data_format)
    assert_close(keras_locally_connected.apply(images, *loaded, (2, 1), data_format, device), expected, atol=1e-5)


@pytest.mark.parametrize("layer", [THIN, DENSE], ids=["thin", "dense"])
def test_any_array_gives_the_result_of_its_clean_copy(rng, layer, device):
    arrays = layer.random(rng)
    expected, forms = layer.passes(*arrays), [disguises(array) for array in arrays]
    for name in forms[0]:
        assert_all_same_bits(layer.passes(*(each[name] for each in forms), device), expected)
    repeated = [np.broadcast_to(array[..., :1, :1], array.shape) for array in arrays]
    assert_all_same_bits(layer.passes(*repeated, device), layer.passes(*(array.copy() for array in repeated)))


def test_lists_are_float64(device):
    assert_same_bits(xk.group_local([[[1.0, 2.0]]], [[[[[3.0]]], [[[4.0]]]]], device=device), np.array([[[3.0, 8.0]]]))


def _calls(layer, x, w, bias, dy):
    return [
        lambda **more: xk.group_local(x, w, bias=bias, **layer.options, **more),
        lambda **more: xk.group_local_backward_data(w, dy, x.shape, **layer.options, **more),
        lambda **more: xk.group_local_backward_weight(x, dy, w.shape, **layer.options, **more),
    ]


@each_kind
def test_out_is_overwritten_and_returned(rng, layer, device):
    layer = layer._replace(stride=(4, 1))  # leaves pixels under no window
    for call in _calls(layer, *layer.random(rng)):
        expected = call()
        for out in writable_disguises(np.full_like(expected, np.nan)).values():
            assert call(out=out, device=device) is out
            assert_same_bits(out, expected)


@pytest.mark.parametrize("layer", [THIN._replace(outputs=3), ALONE], ids=["thin", "alone"])
def test_strided_arrays_and_overlapping_results_on_the_device(rng, layer, device):
    if device == "cuda":
        pytest.importorskip("cupy")
    arrays = layer.random(rng)
    expected = layer.passes(*arrays)
    x, w, bias, dy = (xk.to_device(array[..., ::-1].copy(), device)[..., ::-1] for array in arrays)
    forward, backward_data, backward_weight = _calls(layer, x, w, bias, dy)
    spare = xk.to_device(np.zeros((*arrays[0].shape, 2), "f4"), device)[..., 1]
    results = [forward(out=spare), backward_weight(), backward_data(out=dy)]
    assert_all_same_bits([xk.to_device(each, "cpu") for each in results], [expected[i] for i in (0, 2, 1)])
    assert_same_bits(xk.to_device(forward(out=x), "cpu"), expected[0])


@pytest.mark.parametrize(
    "layer",
    [Layer(batch=0), Layer(inputs=0), Layer(outputs=0), Layer(size=(0, 5), padding=2), Layer(size=(3, 0), padding=2)],
    ids=str,
)
def test_empty_sums_are_zero(rng, layer, device):
    x, w, bias, dy = layer.whole_numbers(rng)
    layer.check([x, w, bias, dy], device)
    layer.check([x, w, None, dy], device)


def test_empty_arrays_may_have_huge_axes(device):
    w = np.empty((1, 1, 0, 2**40, 2), "f4")
    assert xk.group_local(np.empty((3, 0, 2**40), "f4"), w, device=device).tolist() == [[[0], [0]]] * 3


def test_weight_shape():
    assert xk.group_local_weight_shape((8, 6, 25), 4, 5) == (1, 21, 6, 5, 4)
    options = {"groups": 2, "stride": (2, 1), "padding": [1, 0], "dilation": np.array([1, 3])}
    assert xk.group_local_weight_shape(torch.Size([8, 6, 10, 9]), 4, (3, 2), **options) == (2, 5, 6, 3, 3, 2, 2)
    assert xk.group_local_weight_shape((1, 1, 1, 1, 1), 1, 1, padding=(0, 0, HUGE))[3] == 2 * HUGE + 1


def _zeros(*shape, dtype="f4"):
    return np.zeros(shape, dtype)


X, W, DY = _zeros(2, 4, 5, 6), _zeros(2, 3, 4, 2, 3, 3, 3), _zeros(2, 6, 3, 4)
ARGUMENTS = {
    "group_local": {"src": X, "weight": W},
    "group_local_backward_data": {"weight": W, "grad_out": DY, "src_shape": X.shape},
    "group_local_backward_weight": {"src": X, "grad_out": DY, "weight_shape": W.shape},
    "group_local_weight_shape": {"src_shape": X.shape, "out_channels": 6, "kernel_size": 3, "groups": 2},
}
RESULTS = dict(zip(ARGUMENTS, (DY, X, W), strict=False))
FAULTS = [
    ("stride", 0, ValueError, "stride must be at least 1, got 0"),
    ("stride", (1, 1, 1), ValueError, "stride must be one integer or 2 of them"),
    ("stride", 1.0, TypeError, "stride must be an integer"),
    ("padding", (0, -1), ValueError, "padding must be at least 0, got -1"),
    ("padding", "same", TypeError, "padding must be an integer"),
    ("dilation", 0, ValueError, "dilation must be at least 1"),
    ("dilation", 3, ValueError, "must fit in the padded src"),
    ("dilation", HUGE, ValueError, "must fit in the padded src"),
    ("src", _zeros(4, 5), ValueError, "1 to 3 spatial axes"),
    ("src", _zeros(2, 4, 5), ValueError, "5 axes for the 1 spatial"),
    ("src", _zeros(2, 5, 5, 6), ValueError, "G·C = 2·2 channels"),
    ("src", _zeros(2, 4, 6, 6), ValueError, r"each of the \(4, 4\) output positions .* got \(3, 4\)"),
    ("src", _zeros(2, 4, 2, 6), ValueError, "must fit in the padded src"),
    ("src", X.astype("i4"), TypeError, "src must be one of float16, bfloat16, float32, float64, got int32"),
    ("src", X.astype("f8"), TypeError, "must have the dtype of src, float64, got float32"),
    ("src", np.ma.array(X), TypeError, "masked"),
    ("weight", W[0], ValueError, "7 axes"),
    ("weight", W[:, :, :, :, :0], ValueError, "at least 1 along each axis"),
    ("weight", W.astype("c8"), TypeError, "weight must hold"),
    ("grad_out", DY[:1], ValueError, r"shape of the forward result, \(2, 6, 3, 4\), got \(1, 6, 3, 4\)"),
    ("grad_out", DY.astype("f2"), TypeError, "grad_out must have the dtype of"),
    ("bias", _zeros(6), ValueError, r"bias must have .* \(6, 3, 4\), got \(6,\)"),
    ("bias", DY[0].astype("f8"), TypeError, "bias must have the dtype of src"),
    ("src_shape", 5, TypeError, "src_shape must be a sequence"),
    ("src_shape", (2, 4, -5, 6), ValueError, "src_shape must be at least 0"),
    ("src_shape", (2, 4, 5, 6, 1, 1), ValueError, "1 to 3 spatial axes"),
    ("weight_shape", (2, 3, 4, 2, 3, 3, HUGE), ValueError, "grad_out must have the shape"),
    ("groups", 3, ValueError, "groups must divide the channels of src_shape, 4, got 3"),
    ("groups", 0, ValueError, "groups must be at least 1"),
    ("out_channels", 5, ValueError, "groups must divide out_channels"),
    ("kernel_size", 0, ValueError, "kernel_size must be at least 1"),
]
_EVERYWHERE = ("stride", "padding", "dilation")


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        pytest.param(name, fault, id=f"{name}-{fault[0]}-{number}")
        for name, arguments in ARGUMENTS.items()
        for number, fault in enumerate(FAULTS)
        if fault[0] in (*arguments, *_EVERYWHERE) or (name, fault[0]) == ("group_local", "bias")
    ],
)
def test_errors_name_the_operator_and_the_fault_and_leave_out_untouched(name, fault, device):
    argument, given, error, message = fault
    more = {"out": np.ones_like(RESULTS[name]), "device": device} if name in RESULTS else {}
    with pytest.raises(error, match=f"^{name}: .*{message}"):
        getattr(xk, name)(**{**ARGUMENTS[name], argument: given}, **more)
    assert np.all(more.get("out", 1) == 1)


@pytest.mark.parametrize("side", [10**6, HUGE])
def test_a_result_too_big_is_refused(side, device):
    with pytest.raises((MemoryError, ValueError), match="too big"):
        xk.group_local_backward_data(W[:, :1, :1], DY[..., :1, :1], (2, 4, side, side), stride=side, device=device)
    with pytest.raises((MemoryError, ValueError), match="too big"):
        shape = (2, 1, 1, 2, side, side, 3)
        xk.group_local_backward_weight(X, DY[..., :1, :1], shape, stride=HUGE**2, padding=side, device=device)
