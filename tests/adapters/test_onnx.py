import functools
import importlib

import numpy as np
import pytest
import torch

import xkern as xk
from tests.support.compare import assert_close, assert_same_bits
from tests.support.data import random
from xkern.compat import onnx as ours

OPERATORS = {"Resize": ours.resize, "GridSample": ours.grid_sample, "LRN": ours.lrn}
COORDINATES = [
    *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel"),
    *("align_corners", "asymmetric", "tf_crop_and_resize"),
]


@pytest.fixture
def onnx():
    return pytest.importorskip("onnx")


@functools.cache
def _node_cases():
    """Importing an operator's module builds its cases. `collect_testcases` would import those of every operator."""
    for operator in OPERATORS:
        importlib.import_module(f"onnx.backend.test.case.node.{operator.lower()}")
    return importlib.import_module("onnx.backend.test.case.node")._NodeTestCases


def _on(device, function, *inputs, **attributes):
    """Tensors go to the device, and Resize's small inputs stay on the host."""
    if device == "cpu":
        return function(*inputs, **attributes)
    cupy, tensors = pytest.importorskip("cupy"), 2 if function is ours.grid_sample else 1
    result = function(*(xk.to_device(each, device) for each in inputs[:tensors]), *inputs[tensors:], **attributes)
    assert isinstance(result, cupy.ndarray)
    return xk.to_device(result, "cpu")


@pytest.mark.parametrize(("operator", "count"), [("Resize", 39), ("GridSample", 18), ("LRN", 2)])
def test_all_of_onnxs_node_cases(onnx, operator, count, device):
    cases = [case for case in _node_cases() if case.model.graph.node[0].op_type == operator]
    assert len(cases) >= count  # newer releases of onnx add cases
    for case in cases:
        [node], [(inputs, [expected])] = case.model.graph.node, case.data_sets
        given = iter(inputs)
        attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        result = _on(device, OPERATORS[operator], *(next(given) if name else None for name in node.input), **attributes)
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype), case.name
        np.testing.assert_allclose(result, expected, rtol=case.rtol, atol=case.atol, err_msg=case.name)


def _reference(onnx, operator, *inputs, **attributes):
    fed = {f"input{i}": each for i, each in enumerate(inputs) if each is not None}
    names = ["" if each is None else f"input{i}" for i, each in enumerate(inputs)]
    node = onnx.helper.make_node(operator, names, ["output"], **attributes)
    return importlib.import_module("onnx.reference").ReferenceEvaluator(node).run(None, fed)[0]


@pytest.mark.parametrize("coordinates", COORDINATES)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize_follows_the_reference_on_any_axes(rng, onnx, mode, coordinates):
    for _ in range(40):
        x = random(rng, rng.integers(1, 8, rng.integers(1, 6)))
        axes = rng.permutation(x.ndim)[: rng.integers(1, x.ndim + 1)].tolist()
        attributes = {
            "mode": mode,
            "axes": axes,
            "coordinate_transformation_mode": coordinates,
            "nearest_mode": str(rng.choice(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])),
            "cubic_coeff_a": float(rng.choice([-0.5, -0.75])),
            "antialias": int(mode != "nearest" and rng.integers(2)),
            "exclude_outside": int(mode != "nearest" and rng.integers(2)),
            "extrapolation_value": 2.5,
        }
        roi, scales, sizes = None, None, None
        if coordinates == "tf_crop_and_resize":
            roi = rng.uniform(-0.2, 1.2, 2 * len(axes))
        if coordinates == "half_pixel_symmetric":
            # The reference is off by one sample at a position one ULP above a whole number. These have none.
            x, scales = random(rng, [n + n % 2 for n in x.shape]), rng.uniform(0.4, 2.6, len(axes)).astype("f4")
        elif rng.integers(2):
            scales = rng.choice([0.4, 0.5, 1, 1.25, 2, 2.6], len(axes)).astype("f4")
        else:
            sizes = rng.integers(1, 10, len(axes))
            attributes["keep_aspect_ratio_policy"] = str(rng.choice(["stretch", "not_larger"]))
        expected = _reference(onnx, "Resize", x, roi, scales, sizes, **attributes)
        assert_close(ours.resize(x, roi, scales, sizes, **attributes), expected, atol=1e-5)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_axes_far_apart_take_several_passes_and_round_once(rng, dtype, device):
    x = rng.integers(0, 256, (3, 2, 2, 2, 5)).astype(dtype)
    result = _on(device, ours.resize, x, None, None, [6, 10], mode="linear", axes=[0, -1])
    doubled = torch.nn.functional.interpolate(
        torch.tensor(x).double().reshape(1, 1, 3, 8, 5), (6, 8, 10), mode="trilinear"
    )
    exact = doubled.numpy().reshape(6, 2, 2, 2, 10)  # in sixteenths
    assert_same_bits(result, (np.rint(exact) if dtype == "uint8" else exact).astype(dtype))


def test_shrinking_repeats_the_edge_unless_told_not_to(device):
    x = np.array([0, 0, 0, 56, 0, 0, 0, 0], "f4")
    shrink = functools.partial(_on, device, ours.resize, x, None, None, [2], mode="linear", antialias=1)
    assert_close(shrink(), [8.75, 5.25], atol=1e-5)
    assert_close(shrink(exclude_outside=1), [10, 6], atol=1e-5)


def test_symmetric_positions_that_are_whole_numbers():
    x = np.array([10, 20, 30, 40, 50], "f4")
    result = ours.resize(x, None, [1.25], mode="linear", coordinate_transformation_mode="half_pixel_symmetric")
    assert_close(result, [10, 18, 26, 34, 42, 50], atol=1e-5)


def test_nearest_copies_labels_and_an_unchanged_size_copies():
    labels = np.array([2**53 + 1, 16777217])
    assert ours.resize(labels, scales=[2]).tolist() == [2**53 + 1] * 2 + [16777217] * 2
    same = ours.resize(labels, np.empty(0), np.empty(0), [2])
    assert same.tolist() == labels.tolist() and not np.shares_memory(same, labels)


def test_a_region_may_end_on_the_last_sample_or_lie_anywhere():
    x, options = np.arange(8, dtype="f4"), {"mode": "linear", "coordinate_transformation_mode": "tf_crop_and_resize"}
    for size in range(2, 30):
        assert ours.resize(x, np.array([0.1, 1], "f4"), None, [size], **options)[-1] == 7
    assert ours.resize(x, [-1e308, 1e308], None, [4], extrapolation_value=9, **options).tolist() == [9] * 4


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_grid_sample_follows_the_reference_at_every_rank(rng, onnx, mode, padding):
    for rank, aligned in (1, 0), (1, 1), (2, 0), (2, 1), (3, 0), (3, 1):
        x = random(rng, (2, 1, *(3, 4, 5)[-rank:]))
        reach = 1 if (mode, padding) == ("cubic", "border") else 2.5  # further out, see the next test
        grid = rng.uniform(-reach, reach, (2, *(1, 2, 5)[-rank:], rank)).astype("f4")
        attributes = {"mode": mode, "padding_mode": padding, "align_corners": aligned}
        assert_close(
            ours.grid_sample(x, grid, **attributes), _reference(onnx, "GridSample", x, grid, **attributes), atol=1e-5
        )


def test_cubic_beyond_the_border_clamps_each_tap_as_onnx_runtime_does(rng):
    pytest.importorskip("onnxruntime")
    from benchmarks.peers import onnx_node

    x, grid = random(rng, (1, 2, 4, 5)), rng.uniform(-2, 2, (1, 9, 9, 2)).astype("f4")
    attributes = {"mode": "cubic", "padding_mode": "border"}
    assert_close(
        ours.grid_sample(x, grid, **attributes), onnx_node("GridSample", [x, grid], 2, **attributes)(), atol=1e-5
    )


def test_grid_sample_along_one_axis(device):
    x, grid = np.array([[[10, 20, 30]]], "f4"), np.array([[[-1], [0.5], [np.inf], [2]]], "f4")
    assert _on(device, ours.grid_sample, x, grid, align_corners=1).tolist() == [[[10, 25, 0, 0]]]


def test_an_even_lrn_window_reaches_forward(device):
    result = _on(device, ours.lrn, np.array([[1, 2, 3, 4]], "f4"), size=2, alpha=2, beta=1)
    assert_close(result, [[1 / 6, 1 / 7, 3 / 26, 4 / 17]], rtol=1e-6)


X = np.zeros((2, 3), "f4")


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"sizes": None}, ValueError, "exactly one of scales and sizes .* neither"),
        ({"scales": [1, 1]}, ValueError, "exactly one of scales and sizes .* both"),
        ({"sizes": [4]}, ValueError, "sizes must have 2 entries"),
        ({"sizes": range(10**30)}, ValueError, "sizes must have 2 entries"),
        ({"sizes": 4}, TypeError, "sizes must be a list"),
        ({"sizes": [4, -1]}, ValueError, "sizes must be at least 0"),
        ({"sizes": [4, 10**400]}, ValueError, "too big"),
        ({"sizes": [1, 10**400], "keep_aspect_ratio_policy": "not_smaller"}, ValueError, "too big"),
        ({"sizes": None, "scales": [1, 1e308]}, ValueError, "too big"),
        ({"sizes": None, "scales": [1, 0]}, ValueError, "scales must be above 0"),
        ({"sizes": None, "scales": [1, np.inf]}, ValueError, "scales must be finite"),
        ({"axes": [1, -1]}, ValueError, "axes must be distinct axes of X"),
        ({"axes": [0, 2]}, ValueError, "from -2 to 1"),
        ({"mode": b"area"}, ValueError, "mode must be one of 'nearest', 'linear', 'cubic', got 'area'"),
        ({"antialias": 1}, ValueError, "antialias needs mode 'linear' or 'cubic'"),
        (
            {"coordinate_transformation_mode": "tf_crop_and_resize", "roi": [0, 1]},
            ValueError,
            "roi must have 4 entries",
        ),
        ({"X": X.astype(bool), "mode": "linear"}, TypeError, "the dtype of X"),
        ({"X": X[:, :0]}, ValueError, "must stay empty"),
        ({"X": 1.0}, ValueError, "X must have at least one axis"),
    ],
)
def test_resize_refuses(changes, error, message):
    with pytest.raises(error, match=f"^onnx.resize: .*{message}"):
        ours.resize(**{"X": X, "sizes": [4, 4], **changes})


@pytest.mark.parametrize(
    ("x_shape", "grid_shape", "attributes", "message"),
    [
        ((1, 1, 2, 2, 2, 2), (1, 2, 2, 2, 2, 4), {}, "1 to 3 spatial axes"),
        ((2, 1, 2, 2), (1, 2, 2, 2), {}, r"grid must have shape \(2, \*size, 2\)"),
        ((1, 1, 2, 2), (1, 2, 2, 3), {}, "grid must have shape"),
        ((1, 1, 2, 2), (1, 2, 2, 2), {"padding_mode": "wrap"}, "'zeros', 'border', 'reflection'"),
    ],
)
def test_grid_sample_refuses(x_shape, grid_shape, attributes, message):
    with pytest.raises(ValueError, match=f"^onnx.grid_sample: .*{message}"):
        ours.grid_sample(np.zeros(x_shape, "f4"), np.zeros(grid_shape, "f4"), **attributes)
