"""What one route promises: a call's outcome does not depend on earlier calls, and it can be seen how it ran."""

import gc
import inspect
import logging
import weakref

import numpy as np
import pytest

import xkern as xk
from tests.support.compare import assert_same_bits
from tests.support.data import random
from tests.support.process import ROOT, python
from xkern.ops import sampling
from xkern.ops.apply import apply
from xkern.ops.filters import BoxFilter, Correlate, Gaussian
from xkern.ops.group_local import GroupLocal
from xkern.ops.lrn import Lrn
from xkern.ops.remap import Remap
from xkern.ops.reorder import Reorder
from xkern.ops.resample import Resample
from xkern.ops.warp import Warp

X = np.arange(48, dtype="float32").reshape(1, 3, 4, 4)
REPEATS = 2  # after which a call comes from the caches
OUTSIDE = np.full((1, 1, 1, 2), -9, "float32")


@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        (xk.resample, {"size": (2, 2)}, {"size": (2.0, 2)}),
        (xk.resample, {"size": (1, 2)}, {"size": (True, 2)}),
        (xk.resample, {"size": np.array([2, 2])}, {"size": np.array([2, 2]).view("float64")}),
        (xk.resample, {"size": (2, 2), "antialias": 1}, {"size": (2, 2), "antialias": 1.0}),
        (xk.resample, {"size": (2, 2), "channels": 3}, {"size": (2, 2), "channels": 3.0}),
        (xk.lrn, {"size": 1}, {"size": True}),
        (xk.lrn, {"size": 3}, {"size": 3.0}),
        (xk.warp, {"matrix": np.eye(3)[None], "index": [0]}, {"matrix": np.eye(3)[None], "index": [1]}),
        (xk.group_local, {"stride": (1, 1)}, {"stride": (1.0, 1)}),
    ],
)
def test_what_equals_a_good_argument_is_still_refused(function, good, bad, device):
    arrays = [X, np.ones((1, 4, 4, 3, 1, 1, 2), "float32")][: 1 + (function is xk.group_local)]
    for _ in range(REPEATS):
        function(*arrays, **good, device=device)
    with pytest.raises((TypeError, ValueError), match=f"^{function.__name__}: "):
        function(*arrays, **bad, device=device)


def test_the_two_zeros_are_told_apart(device):
    for zero in [0.0] * REPEATS + [-0.0] * REPEATS + [0.0]:
        filled = xk.remap(X, OUTSIDE, interpolation="nearest", border="constant", border_value=zero, device=device)
        assert_same_bits(filled, np.full((1, 3, 1, 1), zero, "float32"))
        assert_same_bits(xk.binary.mul(X, zero, device=device), X * zero)


def test_a_list_may_change_between_calls(device):
    size, fill = [2, 2], [1, 2, 3]
    for length in [2] * REPEATS + [3, 2]:
        size[0] = fill[0] = length
        assert xk.resample(X, size, device=device).shape == (1, 3, length, 2)
        assert xk.remap(X, OUTSIDE, border="constant", border_value=fill, device=device).ravel().tolist() == fill


def test_numbers_that_are_no_key_are_not_taken_for_each_other():
    for fill in [3] * REPEATS + [0]:
        numbers, options = sampling.SamplingNumbers(fill), sampling.Options(border="constant")
        assert (apply(Remap, options, (X, OUTSIDE, None, None, None), numbers) == fill).all()


def test_a_number_is_checked_in_every_call():
    levels = np.zeros(3, "uint8")
    for _ in range(REPEATS):
        assert xk.binary.add(levels, 255).tolist() == [255] * 3
    with pytest.raises(ValueError, match="b must be from 0 to 255"):
        xk.binary.add(levels, 256)


def test_an_array_that_is_not_aligned_follows_one_that_is(rng):
    x = random(rng, (1, 3, 4, 5))
    odd = np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)
    for call in (lambda a: xk.resample(a, (3, 3)), xk.lrn, lambda a: xk.reorder(a, "NCHW", "NHWC")):
        assert_same_bits(*[call(each) for each in [x] * REPEATS + [odd]][-2:])


def test_each_call_is_logged_with_its_copies(caplog, cuda):
    with caplog.at_level(logging.DEBUG, "xkern"):
        xk.lrn(X)
        xk.resample(X[..., ::2], (3, 3))
        xk.lrn(X, device=cuda)
    direct, copied, moved = caplog.messages
    assert direct == "lrn on cpu: its driver, with no copy"
    assert copied.startswith("resample on cpu: ")
    assert copied.endswith("with copies because an input of shape (1, 3, 4, 2) has strides (48, 16, 4, 2)")
    assert moved == "lrn on cuda:0: lrn_walk, with copies because an input is on cpu and the result is on cpu"


FOR_ADAPTERS = ("domain", "as_scipy", "reads_all_taps", "margin", "most_samples")


# The options that users do not give, and the parameters that are arrays but not among the primitive's first.
@pytest.mark.parametrize(
    ("primitive", "internal", "arrays"),
    [
        (Resample, {"transposed", "window"}, set()),
        (Remap, {"samples", "as_torch", "swapped", "size", "window", *FOR_ADAPTERS}, {"map_xy", "index"}),
        (Warp, {"coordinates", "as_torch", "swapped", "window", *FOR_ADAPTERS}, {"matrix", "index"}),
        (Gaussian, {"transposed", "window"}, set()),
        (BoxFilter, {"transposed", "window"}, set()),
        (Correlate, {"transposed", "window", "nodata", "min_valid", "alpha"}, set()),
        (Lrn, set(), set()),
        (GroupLocal, set(), set()),
        (Reorder, set(), set()),
    ],
)
def test_a_signature_lists_its_primitives_arguments(primitive, internal, arrays):
    parameters = inspect.signature(getattr(xk, primitive.name)).parameters
    fields = {*primitive.options_type._fields, *primitive.numbers_type._fields} - {"doubts_layout", *internal}
    assert set(parameters) == {*primitive.inputs, *arrays, *fields, "out", "device"}
    defaults = {**primitive.options_type._field_defaults, **primitive.numbers_type._field_defaults}
    for name in (fields & set(defaults)) - {"border_value", "border" if primitive is Warp else None}:
        assert parameters[name].default == defaults[name], name
    if primitive is not Reorder:
        theirs = inspect.signature(getattr(pytest.importorskip("xkern.torch"), primitive.name)).parameters
        assert [(x.name, x.kind, x.default) for x in theirs.values()] == [
            (x.name, x.kind, x.default) for x in parameters.values() if x.name not in ("out", "device")
        ]


def test_a_missing_dependency_fails_under_ci(tmp_path):
    (tmp_path / "test_needy.py").write_text(
        "import pytest\n\ndef test_it():\n    pytest.importorskip('no_such_module')"
    )
    arguments = "-m", "pytest", "-p", "tests.conftest", "-p", "no:cacheprovider", "--rootdir", ROOT, tmp_path
    assert "1 skipped" in python(*arguments, CI="")
    assert "1 skipped" in python(*arguments, "--thin", CI="1")
    with pytest.raises(AssertionError, match="every test dependency is needed"):
        python(*arguments, CI="1")


def test_strides_in_bytes_are_not_taken_for_strides_in_elements():
    x, expected = np.arange(40, dtype="float32").reshape(1, 2, 5, 4), np.zeros(160, "float32")
    gapped = np.zeros(160, "float32")[::4].reshape(1, 5, 4, 2).view(type("Own", (np.ndarray,), {}))
    xk.reorder(x, "NCHW", "NHWC", out=gapped)
    memory, expected[:40] = np.zeros(160, "float32"), x.transpose(0, 2, 3, 1).ravel()
    xk.reorder(x, "NCHW", "NHWC", out=memory[:40].reshape(1, 5, 4, 2))
    assert_same_bits(memory, expected)


def test_a_fill_keeps_the_sign_of_its_nan():
    for fill in (-np.nan, np.nan):
        filled = xk.remap(X, OUTSIDE, interpolation="nearest", border="constant", border_value=fill)
        assert np.signbit(filled).all() == np.signbit(fill)


def test_no_cache_keeps_an_option_that_may_change():
    size = type("Size", (), {"__index__": lambda self: 3})()
    assert_same_bits(xk.lrn(X, size), xk.lrn(X, 3))
    held = weakref.ref(size)
    del size
    gc.collect()
    assert held() is None


def test_torch_refuses_a_huge_fill_after_a_small_one():
    torch, xt = pytest.importorskip("torch"), pytest.importorskip("xkern.torch")
    xt.warp(torch.tensor(X), np.eye(3), border_value=0)
    with pytest.raises(ValueError, match="^warp: border_value must fit in 64 bits"):
        xt.warp(torch.tensor(X), np.eye(3), border_value=2**70)
