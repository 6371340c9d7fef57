"""What only looks like an array is honoured or refused. Nothing loses its meaning in `np.asarray`."""

import collections
import gc
import tracemalloc
import weakref

import numpy as np
import pytest

import xkern as xk
from tests.support.compare import assert_same_bits
from tests.support.look_alikes import HONOURED, REFUSED
from tests.support.process import python
from tests.support.samples import SAMPLES
from xkern.compat import cv2, onnx

pytestmark = pytest.mark.more


@pytest.fixture(params=SAMPLES)
def sample(request, rng):
    return SAMPLES[request.param](rng)


def test_look_alikes_of_plain_numbers_give_the_result_of_those(sample):
    call, arrays = sample
    for disguise in HONOURED.values():
        assert_same_bits(call(*map(disguise, arrays)), call(*arrays))


def test_look_alikes_that_mean_more_are_refused_in_every_position(sample):
    call, arrays = sample
    for disguise, complaint in REFUSED.values():
        for i, array in enumerate(arrays):
            with pytest.raises(TypeError, match=rf"^\w+: .*{complaint}"):
                call(*arrays[:i], disguise(array), *arrays[i + 1 :])


@pytest.mark.parametrize("name", REFUSED)
def test_adapters_and_post_ops_refuse_them_too(name):
    (disguise, complaint), x = REFUSED[name], np.ones((2, 3), "f4")
    for call in (
        lambda given: cv2.resize(given, (2, 2)),
        lambda given: cv2.remap(x, given, x, cv2.INTER_LINEAR),
        lambda given: cv2.warpAffine(x, given, (2, 2)),
        lambda given: onnx.resize(given, sizes=[2, 2]),
        lambda given: xk.to_device(given, "cpu"),
        lambda given: xk.resample(x, (2, 3), post_ops=[xk.post.prelu(given)]),
    ):
        with pytest.raises(TypeError, match=complaint):
            call(disguise(x))


@pytest.mark.parametrize("mode", ["P", "PA", "LAB"])
def test_pillow_images_whose_samples_are_codes_are_copied_but_not_blended(mode):
    image = pytest.importorskip("PIL.Image").frombytes(mode, (2, 1), bytes([0, 2, 255, 1, 3, 128]))
    layout, where = "HW" if mode == "P" else "HWC", np.float32([[[0.75, 0]]])
    for call in (
        lambda x, **more: xk.resample(x, (1, 3), layout=layout, **more),
        lambda x, **more: xk.remap(x, where, layout=layout, **more),
        lambda x, **more: xk.warp(x, [[1, 0, 0.75], [0, 1, 0]], layout=layout, **more),
        lambda x, **more: xk.resample_many([x], (1, 3), layout=layout, **more),
        lambda x, interpolation: cv2.resize(x, (3, 1), interpolation=int(interpolation == "linear")),
    ):
        with pytest.raises(TypeError, match=f"in mode {mode}, .*convert"):
            call(image, interpolation="linear")
        assert_same_bits(call(image, interpolation="nearest"), call(np.asarray(image), interpolation="nearest"))
    assert_same_bits(xk.binary.eq(image, 2), np.uint8(np.asarray(image) == 2))
    assert_same_bits(xk.reorder(image, layout, layout), np.asarray(image))
    for given in image, [image, image]:
        with pytest.raises(TypeError, match=f"in mode {mode}"):
            xk.binary.add(given, 1)


def test_a_big_endian_pillow_image():
    image = pytest.importorskip("PIL.Image").frombytes("I;16B", (2, 1), bytes([1, 0, 3, 0]))
    assert xk.resample(image, (1, 3)).tolist() == [[256, 512, 768]]


def test_units_and_sparse_matrices():
    units, sparse = pytest.importorskip("pint").UnitRegistry(), pytest.importorskip("scipy.sparse")
    xarray, metres = pytest.importorskip("xarray"), np.ones(2) * units.m
    for given in metres, xarray.DataArray(metres), [1.0 * units.cm]:
        with pytest.raises(TypeError, match="with a unit"):
            xk.binary.add(given, 1)
    assert xk.binary.add(xarray.DataArray([1], attrs={"units": "m", "mask": np.ones(1)}), 1).tolist() == [2]
    with pytest.raises(TypeError, match=r"a\.toarray\(\)"):
        xk.binary.add(sparse.eye_array(2), 1)


def test_labels_that_disagree_are_not_matched_by_position():
    xarray, pandas = pytest.importorskip("xarray"), pytest.importorskip("pandas")
    square = xarray.DataArray([[1, 2], [3, 4]], {"y": [0, 1], "x": [5, 6]}, ("y", "x"))
    series, frame = pandas.Series([1, 2], ["a", "units"]), pandas.DataFrame({"a": [1], "units": [2]})
    for add in xk.binary.add, xk.fuse(lambda a, b: a + b):
        for a, b in (square, square.T), (square, square[::-1]), (square, square[:, 0]), (series, series[::-1]):
            with pytest.raises(ValueError, match="different labels along axis"):
                add(a, b)
        for a, b in (square, square[0]), (square, square.values.T), (series, series), (frame, series):
            assert_same_bits(add(a, b), np.asarray(a + b))


def test_lists_that_hold_themselves_or_a_masked_number():
    twice = []
    twice += [twice, twice]
    with pytest.raises(ValueError, match="holds itself"):
        xk.binary.add(twice, 1)
    for given in [[1.0, np.ma.masked]], collections.deque([np.ma.masked_array([1])]):
        with pytest.raises(TypeError, match="an item of a is a masked array"):
            xk.binary.add(given, 1)


@pytest.mark.parametrize("given", [np.timedelta64(3), np.ma.masked, np.ma.masked_array(3, True)], ids=repr)
def test_what_only_looks_like_a_number(given):
    x = np.ones((1, 3, 2), "f4")
    for call in lambda: xk.lrn(x, given), lambda: xk.lrn(x, k=given), lambda: xk.resample(x, (2,), antialias=given):
        with pytest.raises(TypeError, match="must be"):
            call()


_WITHOUT_MEMORY = """
import warnings, torch, xkern as xk
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

def under(mode, function):
    with mode:
        return function()

def freed(x):
    x.untyped_storage().resize_(0)
    return x

warnings.simplefilter("ignore")
real, where = torch.ones(2, 3, 4, 5)[1:], torch.zeros(1, 4, 5, 2)
calls = [
    lambda x, **more: xk.binary.add(x, x, **more),
    lambda x, **more: xk.binary.add(real, x, **more),
    lambda x, **more: xk.lrn(x, **more),
    lambda x, **more: xk.resample(x, (4, 5), **more),
    lambda x, **more: xk.remap(x, where, **more),
]
for call in calls:
    expected = [call(real) for _ in range(3)][0]  # whatever a repeated call keeps, it has by now
    call(real, out=expected), call(real, out=expected)
    attempts = {
        "functionalize": lambda: torch.func.functionalize(call)(real),
        "functionalize, sliced": lambda: torch.func.functionalize(lambda x: call(x[1:]))(torch.ones(2, 3, 4, 5)),
        "functionalize, captured": lambda: torch.func.functionalize(lambda x: call(real))(real),
        "functionalize, out": lambda: torch.func.functionalize(lambda x: call(real, out=x))(expected),
        "vmap": lambda: torch.func.vmap(call)(real[None]),
        "fake": lambda: under(FakeTensorMode(), lambda: call(torch.ones(2, 3, 4, 5)[1:])),
        "fake, captured": lambda: under(FakeTensorMode(allow_non_fake_inputs=True), lambda: call(real)),
        "fake, outside": lambda: call(FakeTensorMode().from_tensor(real)),
        "make_fx": lambda: make_fx(lambda x: call(x))(real)(real),
        "jit.trace": lambda: torch.jit.trace(lambda x: call(x), real, check_trace=False)(real),
        "masked": lambda: call(torch.masked.masked_tensor(real, real > 0)),
        "zero": lambda: call(torch._efficientzerotensor(2, 3, 4, 5)[1:]),
        "freed": lambda: call(freed(real.clone())),
        "freed, sliced": lambda: call(freed(torch.ones(2, 3, 4, 5)[1:])),
        "counted": lambda: under(FlopCounterMode(display=False), lambda: call(real)),
    }
    for name, attempt in attempts.items():
        try:
            result = attempt()
        except TypeError as error:
            assert "xkern.torch" in str(error) and name != "counted", (name, error)
        else:
            assert name.endswith(("captured", "counted")) and result.equal(expected), name
    assert call(real).equal(expected)
print("survived")
"""


def test_tensors_without_memory_are_refused():
    pytest.importorskip("torch")
    assert python(_WITHOUT_MEMORY) == "survived"


def test_no_cache_keeps_an_array_or_its_class(sample, device):
    call, arrays = sample
    own = type("Own", (np.ndarray,), {})
    out = call(*arrays)
    for _ in range(3):
        call(*arrays, out=out, device=device)
        call(*(x.view(own) for x in arrays), device=device)
    held = [weakref.ref(each) for each in (*arrays, out, own)]
    arrays.clear()
    del out, own
    gc.collect()
    assert not [each for each in held if each() is not None]


def test_no_cache_keeps_a_list_of_operands(rng):
    x = np.ones(5, "f4")

    def run(count):
        for _ in range(count):
            xk.resample(x, 2000, post_ops=[xk.post.binary("add", rng.random(2000).tolist())])
            xk.binary.add(rng.random(2000).tolist(), 1)

    run(2)
    tracemalloc.start()
    try:
        run(50)
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 10 * 8 * 2000  # ten of the hundred lists
    finally:
        tracemalloc.stop()
