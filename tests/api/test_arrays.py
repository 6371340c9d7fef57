"""The rules that all operators share: kinds of array, promotion, `out`, devices and errors."""

import itertools

import numpy as np
import pytest

import xkern as xk
from tests.emulator import emulated_cuda
from tests.support.compare import assert_same_bits
from tests.support.data import FLOATS, INTEGERS, bfloat16, disguises, random, writable_disguises
from tests.support.samples import SAMPLES


@pytest.fixture(params=SAMPLES)
def sample(request, rng):
    """An operator as a function of its arrays, and those arrays."""
    return SAMPLES[request.param](rng)


def test_odd_arrays_give_the_result_of_their_clean_copies(sample, device):
    call, arrays = sample
    expected = call(*arrays)
    for name in disguises(arrays[0]):
        odd = [disguises(x)[name] for x in arrays]
        assert_same_bits(call(*odd, device=device), expected)
        for x, original in zip(odd, arrays, strict=True):
            assert np.array_equal(x, original)
    repeated = [np.broadcast_to(x[..., :1, :], x.shape) for x in arrays]
    assert_same_bits(call(*repeated, device=device), call(*(x.copy() for x in repeated)))


def test_out_may_be_any_writable_view(sample, device):
    call, arrays = sample
    expected = call(*arrays)
    for out in writable_disguises(np.zeros_like(expected)).values():
        assert call(*arrays, out=out, device=device) is out
        assert_same_bits(out, expected)


@pytest.mark.parametrize("shift", [0, 3])
def test_out_may_overlap_an_input(sample, shift, device):
    call, arrays = sample
    expected = call(*arrays)
    for which, x in enumerate(arrays):
        memory = xk.to_device(np.concatenate([x.ravel(), np.zeros(expected.size + shift, x.dtype)]), device)
        given = [xk.to_device(each, device) for each in arrays]
        given[which] = memory[: x.size].reshape(x.shape)
        out = memory[shift : shift + expected.size].reshape(expected.shape)
        assert_same_bits(xk.to_device(call(*given, out=out), "cpu"), expected)


def test_a_refused_out_is_untouched(sample, device):
    call, arrays = sample
    good = np.full_like(call(*arrays), 7)
    read_only = good.copy()
    read_only.flags.writeable = False
    repeating = np.lib.stride_tricks.as_strided(good, strides=(good.itemsize,) * good.ndim)
    for out, error, complaint in [
        (good[1:], ValueError, "shape"),
        (good[None], ValueError, "shape"),
        (good.astype("bool"), TypeError, "dtype"),
        (good.astype(">f4"), TypeError, "byte order"),
        (read_only, ValueError, "writable"),
        (repeating, ValueError, "overlap itself"),
        (good.tolist(), TypeError, "an array"),
    ]:
        with pytest.raises(error, match=f"out must.* {complaint}|{complaint} of out must"):
            call(*arrays, out=out, device=device)
        assert np.array_equal(out, np.full_like(out, 7))


@pytest.mark.parametrize(
    "spoil", [np.ma.masked_array, lambda x: x + 0j, lambda x: x.astype(object), lambda x: None, str]
)
def test_arrays_of_other_things_are_refused(sample, spoil):
    call, arrays = sample
    with pytest.raises(TypeError, match=r"^\w+: [\w\[\]]+ (must|is a masked)"):
        call(spoil(arrays[0]), *arrays[1:])


def test_device_arrays_stay_on_the_device(sample, cuda):
    call, arrays = sample
    result = call(*(xk.to_device(x, cuda) for x in arrays))
    assert type(result).__module__ == "cupy"
    assert_same_bits(xk.to_device(result, "cpu"), call(*arrays))


def test_torch_tensors_are_shared_and_never_silently_detached(sample):
    torch = pytest.importorskip("torch")
    call, arrays = sample
    tensors = [torch.from_numpy(x) for x in arrays]
    result = call(*tensors)
    assert_same_bits(result.numpy(), call(*arrays))
    out = torch.zeros_like(result)
    assert call(*tensors, out=out) is out and out.equal(result) and out._version == 1
    tensors[-1].requires_grad_()
    with pytest.raises(ValueError, match="xkern.torch"):
        call(*tensors)
    with torch.no_grad():
        assert call(*tensors).equal(result)


def test_a_forward_mode_tangent_is_not_dropped():
    torch = pytest.importorskip("torch")
    with torch.autograd.forward_ad.dual_level(), pytest.raises(ValueError, match="tangent"):
        xk.binary.mul(torch.autograd.forward_ad.make_dual(torch.ones(2), torch.ones(2)), 2)


def test_torch_types_and_memory_formats(rng):
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(random(rng, (2, 5, 4, 3))).bfloat16().contiguous(memory_format=torch.channels_last)
    for result in (xk.binary.add(x, x[:1, :, :1, :1]), xk.lrn(x), xk.resample(x, (6, 6))):
        assert result.dtype == torch.bfloat16 and result.is_contiguous(memory_format=torch.channels_last)
    assert xk.binary.mul(x, x).equal(x * x)
    assert xk.to_device(x, "cpu").dtype == bfloat16
    negated = torch.ones(3, dtype=torch.cfloat).mul(1j).conj().imag
    assert xk.binary.add(negated, 0).tolist() == [-1, -1, -1]
    for unusable in (x.float().to_sparse(), x.to("meta"), x.cfloat()):
        with pytest.raises(TypeError, match="elemwise: a must"):
            xk.binary.add(unusable, 1)


def test_lists_images_and_mapped_files(tmp_path, device):
    image = pytest.importorskip("PIL.Image").new("RGB", (3, 2), (1, 2, 3))
    assert_same_bits(xk.binary.add(image, 1, device=device), np.asarray(image) + 1)
    assert xk.binary.add([[1], [2]], [10, 20], device=device).tolist() == [[11, 21], [12, 22]]
    mapped = np.memmap(tmp_path / "array", "float32", "w+", shape=5)
    assert xk.binary.add(mapped, 2, out=mapped, device=device) is mapped and mapped.tolist() == [2] * 5
    with pytest.raises(ValueError, match="elemwise: a must be an array or a rectangular list"):
        xk.binary.add([[1], [2, 3]], 1)


def test_any_nonzero_byte_is_true(device):
    """Pillow's one-bit images hold 255."""
    truths = np.uint8([[0, 1, 2, 255]]).view(bool)
    assert xk.binary.add(truths, truths[:, ::-1], device=device).tolist() == [[1, 2, 2, 1]]
    assert xk.binary.mul(np.float32(2), truths, device=device).tolist() == [[0, 2, 2, 2]]
    masked = xk.resample(np.ones((1, 2)), (1, 4), post_ops=[xk.post.binary("mul", truths)], device=device)
    assert masked.tolist() == [[0, 1, 1, 1]]


def test_empty_and_zero_dimensional(device):
    assert xk.binary.add(np.zeros((0, 3)), np.zeros((4, 1, 1)), device=device).shape == (4, 0, 3)
    assert_same_bits(xk.binary.sub(np.array(5, "int8"), np.array(7, "int8"), device=device), np.array(-2, "int8"))
    assert_same_bits(xk.binary.add(1, 2.5, device=device), np.array(3.5))
    assert xk.binary.add(np.ones((1,) * 64), np.ones(2), device=device).ndim == 64


def test_mixed_types_promote_as_in_numpy(rng):
    dtypes = [*INTEGERS, *(dtype for dtype in FLOATS if dtype != bfloat16)]
    for first, second in itertools.combinations(dtypes, 2):
        a, b = random(rng, 40, first), random(rng, 40, second)
        assert_same_bits(xk.binary.sub(a, b), a - b)
    for dtype, number in itertools.product(dtypes, [3, 0.1, True, np.float32(0.1), np.int16(3)]):
        a = random(rng, 40, dtype)
        assert_same_bits(xk.binary.sub(a, number), a - number)


@pytest.mark.parametrize(
    ("mode", "a", "b", "expected"),
    [
        ("add", np.array([True]), np.array([True]), np.uint8([2])),
        ("add", np.array([True]), np.int8([-3]), np.int16([-2])),
        ("add", np.array([256], bfloat16), np.float16([1]), np.float32([257])),
        ("add", np.array([256], bfloat16), np.int8([3]), np.array([260], bfloat16)),
        ("add", np.array([256], bfloat16), np.int16([1]), np.float32([257])),
        ("add", np.array([0], bfloat16), 1 + 2**-8 + 2**-40, np.array([1 + 2**-7], bfloat16)),
        ("add", np.float16([1]), 1e6, np.float16([np.inf])),
        ("add", np.uint64([0]), 2**64 - 1, np.uint64([2**64 - 1])),
        ("true_div", np.int8([1]), np.int8([3]), np.float64([1 / 3])),
        ("true_div", np.uint8([128]), 256, np.float64([0.5])),
        ("pow", np.int8([2]), np.float16([3]), np.float16([8])),
    ],
)
def test_promotion_beyond_numpy(mode, a, b, expected, device):
    assert_same_bits(xk.elemwise(mode, a, b, device=device), expected)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (("plus", 1, 2), ValueError, "mode must be one of 'add', 'sub'.*got 'plus'"),
        ((None, 1, 2), TypeError, "mode must be one of"),
        (("shl", np.float32([1]), 1), TypeError, "integer type, got float32 and int"),
        (("shr", np.int64([1]), np.uint64([1])), TypeError, "which give float64"),
        (("add", np.uint8([1]), 256), ValueError, "b must be from 0 to 255 for uint8, got 256"),
        (("max", -1, np.uint8([1])), ValueError, "a must be from 0 to 255"),
        (("add", np.float32([1]), 10**5000), ValueError, "range of float64"),
        (("add", np.ones((2, 3)), np.ones(2)), ValueError, r"must broadcast.*\(2, 3\) and \(2,\)"),
        (("add", np.broadcast_to(1.0, (10**7, 1)), np.broadcast_to(1.0, 10**7)), MemoryError, "too big"),
        (("add", np.broadcast_to(1.0, (10**10, 1)), np.broadcast_to(1.0, 10**10)), ValueError, "too big"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_errors(arguments, error, message, device):
    with pytest.raises(error, match=f"^elemwise: .*{message}"):
        xk.elemwise(*arguments, device=device)


def test_option_strings_take_any_case():
    assert xk.elemwise("ADD", [1], [2], device="CPU").tolist() == [3]


@pytest.mark.parametrize(("given", "error"), [("gpu", ValueError), ("cuda:-1", ValueError), (0, TypeError)])
def test_unknown_devices(given, error):
    with pytest.raises(error, match="elemwise: device must be"):
        xk.binary.add(1, 1, device=given)


def test_the_result_follows_the_first_array(cuda):
    host = np.arange(6.0)
    there = xk.to_device(host, cuda)
    assert xk.to_device(there, cuda) is there and xk.to_device(host, "cpu") is host
    with pytest.raises(ValueError, match="a is on cpu and b is on cuda:0"):
        xk.binary.add(host, there)
    for device in ("cpu", cuda):
        assert_same_bits(xk.binary.add(host, there[::-1], device=device), np.full(6, 5.0))
        result = xk.binary.add(there[::-1], host, device=device)
        assert type(result) is type(there) and xk.to_device(result, "cpu").tolist() == [5] * 6
    assert type(xk.binary.add(np.float64(1), there)) is type(xk.binary.add(1, there)) is type(there)
    with pytest.raises(ValueError, match="out must be on cuda:0"):
        xk.binary.add(there, there, out=host)
    with pytest.raises(xk.DeviceError, match="there is no cuda:99"):
        xk.binary.add(host, host, device="cuda:99")


def test_work_runs_on_the_arrays_own_gpu():
    pytest.importorskip("cupy")
    with emulated_cuda(device_count=2) as driver:
        assert xk.devices() == ["cpu", "cuda:0", "cuda:1"]
        second = xk.to_device(np.arange(8.0), "cuda:1")
        xk.binary.add(second, second)
        assert driver.entered == {1}
        for device in (None, None, None, "cuda:0", "cuda:1", "cpu"):
            result = xk.binary.add(second[::2], second[1::2], device=device)
            assert result.device.id == 1 and driver.current_device() == 0
            assert xk.to_device(result, "cpu").tolist() == [1, 5, 9, 13]
        assert xk.to_device(second, "cuda:0").device.id == 0


@pytest.mark.parametrize(("given", "error"), [(0, ValueError), (-1, ValueError), (1.5, TypeError), ("2", TypeError)])
def test_thread_counts_are_checked(given, error):
    with pytest.raises(error, match="set_num_threads: n must be"):
        xk.set_num_threads(given)
