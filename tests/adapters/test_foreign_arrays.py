"""Arrays that come through DLPack, the array API or `__cuda_array_interface__`."""

import types

import numpy as np
import pytest

import xkern as xk
from tests.support.compare import assert_same_bits
from tests.support.data import bfloat16, random
from tests.support.look_alikes import Capsule
from tests.support.samples import SAMPLES
from xkern.compat import cv2, onnx

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(params=["jax.numpy", "array_api_strict"])
def xp(request):
    return pytest.importorskip(request.param)


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


def _assert_is(got, expected, xp):
    assert type(got) is type(xp.asarray(0))
    assert_same_bits(np.from_dlpack(got), expected)


@pytest.mark.parametrize("name", SAMPLES)
def test_the_result_is_of_the_first_arrays_kind(name, xp, rng):
    call, arrays = SAMPLES[name](rng)
    for _ in range(3):
        _assert_is(call(*map(xp.asarray, arrays)), call(*arrays), xp)
    assert type(call(arrays[0], *map(xp.asarray, arrays[1:]))) is np.ndarray


def test_other_devices_shapes_and_results(xp, rng, device):
    x, where = random(rng, (1, 2, 5, 6)), random(rng, (3, 4))
    given = xp.asarray(x)
    _assert_is(xk.binary.add(2, given[..., ::-2], device=device), x[..., ::-2] + 2, xp)
    _assert_is(xk.binary.add(given[..., :0], 2, device=device), x[..., :0], xp)
    _assert_is(xk.binary.add(given[0, 0, 0, 0], 2, device=device), x[0, 0, 0, 0] + 2, xp)
    arguments = (where, where), np.ones((1, 2, 3, 4), "f4")
    for got, expected in zip(*(xk.remap_backward_map(each, *arguments) for each in (given, x)), strict=True):
        _assert_is(got, expected, xp)
    assert_same_bits(xk.to_device(xk.to_device(given, device), "cpu"), x)


def test_adapters_keep_the_kind(xp, rng):
    x, where = random(rng, (6, 5, 1)), random(rng, (3, 4))
    for call in (
        lambda image: cv2.resize(image, (3, 4)),
        lambda image: cv2.remap(image, where, where, cv2.INTER_LANCZOS4),
        lambda image: cv2.warpAffine(image, where[:2, :3], (3, 4)),
        lambda image: onnx.resize(image, sizes=[3, 4, 2], mode="linear"),
        lambda image: onnx.grid_sample(image, np.zeros((6, 2, 1), "f4")),
    ):
        _assert_is(call(xp.asarray(x)), call(x), xp)


def test_an_array_keeps_its_librarys_device_and_may_be_written():
    xp = pytest.importorskip("array_api_strict")
    x = xp.ones(3, device=xp.Device("device1"))
    assert xk.binary.add(x, x).device == x.device
    out = xp.zeros(3, dtype=xp.float64)
    assert xk.binary.add(xp.ones(3), 1, out=out) is out and np.from_dlpack(out).tolist() == [2, 2, 2]


def test_out_is_refused_unless_it_can_be_written_where_it_lies(jax):
    frozen, unaligned = np.zeros(3, "f4"), np.zeros(13, "u1")[1:].view("f4")
    frozen.flags.writeable = False
    for out, complaint in (
        (jax.numpy.zeros(3), "immutable"),
        (Capsule(frozen), "read-only"),
        (Capsule(unaligned), "lies"),
    ):
        with pytest.raises((TypeError, ValueError), match=f"out must be writable.*{complaint}"):
            xk.binary.add(np.ones(3, "f4"), 1, out=out)
        assert not np.from_dlpack(out).any()


def test_jax_bfloat16(jax):
    result = xk.binary.mul(jax.numpy.asarray([1.5, 3], "bfloat16"), 2)
    assert isinstance(result, jax.Array)
    assert_same_bits(result, np.array([3, 6], bfloat16))


def test_a_jax_tracer_gets_advice_that_works(jax):
    def double(x):
        return xk.binary.mul(x, 2)

    x = jax.numpy.ones(3)
    for traced in jax.jit(double), jax.vmap(double), jax.grad(lambda x: double(x).sum()):
        with pytest.raises(TypeError, match="elemwise: a is a JAX tracer.*xkern.jax"):
            traced(x)
    assert jax.jit(lambda x: pytest.importorskip("xkern.jax").elemwise("mul", x, 2))(x).tolist() == [2, 2, 2]


def test_arrays_on_a_gpu_are_shared_through_cupy(cuda, monkeypatch):
    cupy = pytest.importorskip("cupy")
    there, target = xk.to_device(np.arange(4.0), cuda), xk.to_device(np.zeros(4), cuda)

    def interface(array, read_only=False):
        fields = {"version": 3, "shape": (4,), "typestr": "<f8", "data": (array.data.ptr, read_only)}
        return types.SimpleNamespace(__cuda_array_interface__=fields, array=array)

    capsule = Capsule(there, (2, 0))
    capsule.array = there
    if xk.devices() != ["cpu"] and not cupy.is_available():  # CuPy's importers need a driver, which the emulator lacks
        for name in "asarray", "from_dlpack":
            monkeypatch.setattr(cupy, name, lambda given: given.array)
    for given in interface(there), capsule:
        result = xk.binary.add(given, given)
        assert isinstance(result, cupy.ndarray) and xk.to_device(result, "cpu").tolist() == [0, 2, 4, 6]
        with pytest.raises(ValueError, match="a is on cuda:0 and b is on cpu"):
            xk.binary.add(given, np.ones(4))
    xk.binary.add(there, 1, out=interface(target))
    with pytest.raises(ValueError, match="read-only"):
        xk.binary.add(there, 2, out=interface(target, read_only=True))
    assert xk.to_device(target, "cpu").tolist() == [1, 2, 3, 4]
