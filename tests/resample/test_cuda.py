"""What is particular to the CUDA kernels: their choice, their memory traffic, wide indices and arrays on the GPU."""

import numpy as np
import pytest

import xkern as xk
from tests.emulator import count_traffic, emulated_cuda
from tests.support.compare import assert_same_bits
from tests.support.data import bfloat16, random
from xkern.cuda.runtime.session import GpuSession

NORMALISE = [xk.post.binary("sub", [[[1]], [[2]], [[3]]]), xk.post.binary("div", 2)]
TO_TENSOR = {"layout": "NHWC", "out_layout": "NCHW", "out_dtype": "float32", "post_ops": NORMALISE, "antialias": True}
NHWC = {"layout": "NHWC"}

# The benchmark's cases, scaled down: the function, shape, type, size and options, and the kernel that suits them.
CASES = {
    "rgb shrunk": (xk.resample, (1, 36, 384, 3), "uint8", (24, 256), NHWC, "walk"),
    "rgb enlarged": (xk.resample, (1, 18, 240, 3), "uint8", (40, 512), NHWC, "walk"),
    "planes": (xk.resample, (1, 2, 64, 64), "float32", (128, 128), {}, "walk"),
    "nearest": (xk.resample, (1, 2, 64, 64), "float32", (128, 128), {"interpolation": "nearest"}, "walk"),
    "bfloat16": (xk.resample, (1, 2, 64, 64), bfloat16, (128, 128), {}, "walk"),
    "pixels": (xk.resample, (1, 8, 16, 64), "float32", (16, 32), NHWC, "direct"),
    "thumbnail": (xk.resample, (1, 2, 45, 1280), "float32", (14, 224), {}, "walk"),
    "volume": (xk.resample, (1, 1, 8, 16, 64), "float32", (12, 24, 96), {}, "walk"),
    "planes' gradient": (xk.resample_backward, (1, 2, 128, 128), "float32", (64, 64), {}, "rows_first"),
    "pixels' gradient": (xk.resample_backward, (1, 16, 32, 64), "float32", (8, 16), NHWC, "direct"),
    "antialiased": (xk.resample, (1, 154, 480, 3), "uint8", (32, 56), TO_TENSOR, "rows_first"),
}
# The most sectors that requests may touch, and cycles that shared memory may take, over the fewest possible.
# A walking thread gathers its taps straight from the source, so one request spans sectors that the next uses too.
BUDGETS = {"walk": (2.5, 1), "rows_first": (1.35, 1.75), "direct": (1.05, 1)}
FAR_APART = {"rgb shrunk": (3.7, 1), "thumbnail": (4.3, 1)}  # neighbouring threads read 6 samples apart


def call_of(rng, name):
    function, shape, dtype, size, options, _ = CASES[name]
    x = random(rng, shape, dtype)
    return lambda device: function(x, size, device=device, **options)


@pytest.mark.parametrize("name", CASES)
def test_each_case_takes_its_kernel(rng, name):
    with emulated_cuda() as driver:
        driver.dry_run = True
        call_of(rng, name)("cuda")
    assert [program.name for program in driver.launched] == ["resample_taps", f"resample_{CASES[name][-1]}"]


@pytest.mark.parametrize("name", CASES)
def test_traffic(rng, name, tune):
    tune("resample.enough_threads", 1)  # as for large arrays
    traffic = count_traffic(lambda: call_of(rng, name)("cuda"))
    sectors, cycles = FAR_APART.get(name) or BUDGETS[CASES[name][-1]]
    assert traffic.shared_cycles <= cycles * traffic.shared_cycles_needed
    assert traffic.sectors_written <= 1.25 * traffic.sectors_written_needed
    assert traffic.sector_ratio <= sectors


@pytest.fixture
def cost(monkeypatch):
    """Of a call that is not run: its kernels, its temporary bytes and its uploads."""
    borrowed, borrow = [], GpuSession.borrow
    monkeypatch.setattr(GpuSession, "borrow", lambda session, size: borrowed.append(size) or borrow(session, size))

    def measure(function, x, *arguments, **options):
        borrowed.clear()
        with emulated_cuda() as driver:
            driver.dry_run = True
            result = function(x, *arguments, device="cuda", **options)
        moved = sum(each.nbytes for each in [*(x if isinstance(x, list) else [x]), result])  # to the GPU and back
        return [each.name.removeprefix("resample_") for each in driver.launched], sum(borrowed) - moved, driver.uploads

    return measure


def test_launches_and_temporary_bytes(cost):
    frame, planes = np.zeros((1, 1080, 1920, 3), "uint8"), np.zeros((2, 8, 128, 128), "float32")
    assert cost(xk.resample, frame, (720, 1280), **NHWC) == (["taps", "walk"], 32 * (720 + 1280), 0)
    assert cost(xk.resample, frame, (224, 224), antialias=True, **NHWC) == (["taps", "rows_first"], 64_512, 0)
    assert cost(xk.resample_backward, planes, (64, 64)) == (["taps", "rows_first"], 10_240, 0)
    kernels, temporary, _ = cost(xk.resample, frame, (2, 2), interpolation="area", **NHWC)
    assert kernels == ["taps", "rows_first", "taps", "walk"] and temporary < frame.nbytes // 30


def test_a_shape_that_keeps_coming_takes_one_launch(rng):
    """Another stream builds tables of its own, and so does a graph, which may outlive those that are kept."""
    pytest.importorskip("cupy")
    x = random(rng, (9, 14))
    with emulated_cuda() as driver:
        on_gpu, expected = xk.to_device(x, "cuda"), xk.resample(x, (5, 20))

        def launches():
            driver.launched.clear()
            result = xk.resample(on_gpu, (5, 20))
            driver.capturing = False
            assert_same_bits(xk.to_device(result, "cpu"), expected)
            return len(driver.launched)

        assert [launches() for _ in range(10)] == [2] * 8 + [1] * 2
        driver.capturing = True
        assert [launches(), launches()] == [2, 1]
        driver.stream_handle = 7
        assert [launches() for _ in range(9)] == [2] * 8 + [1]


def test_a_batch_takes_two_launches_for_each_order(cost):
    images = [np.zeros((100 + 3 * n, 300 - n, 3), "uint8") for n in range(100)]
    assert cost(xk.resample_many, images, (64, 64), layout="HWC")[0] == ["taps", "walk"]
    kernels, temporary, _ = cost(xk.resample_many, images, (64, 64), layout="HWC", antialias=True)
    assert kernels == ["taps", "walk", "taps", "rows_first"] and temporary == 1_607_680


@pytest.mark.parametrize("options", [{"interpolation": "area"}, {"antialias": True}, {"interpolation": "spline"}])
@pytest.mark.parametrize("function", [xk.resample, xk.resample_backward])
@pytest.mark.parametrize(("shape", "size"), [((10**7,), (1,)), ((2_880_000,), (960_000,)), ((3, 1), (10**6, 1))])
def test_scratch_for_a_long_axis_stays_within_the_data(cost, function, shape, size, options):
    kernels, temporary, uploads = cost(function, np.zeros(shape, "float32"), size, **options)
    assert len(kernels) <= 3 and not uploads and temporary <= 2 * (shape[0] + size[0]) + (2 << 20)


@pytest.mark.parametrize(
    "options",
    [
        {"interpolation": "lanczos", "antialias": True, "box": (80.5, -3, 2, 29.25)},
        {"interpolation": ("area", "cubic")},
        {"interpolation": ("nearest", "linear"), "antialias": True},
    ],
    ids=str,
)
def test_without_tables_the_bits_are_the_same(rng, cuda, monkeypatch, options):
    monkeypatch.setattr("xkern.cuda.resample.launches.FREE_TABLE_BYTES", 0)
    for function, shape, size in [
        (xk.resample, (31, 90), (70, 2)),
        (xk.resample, (31, 90), (4, 99)),
        (xk.resample_backward, (70, 2), (31, 90)),
    ]:
        x = random(rng, shape, "float16")
        assert_same_bits(function(x, size, device=cuda, **options), function(x, size, **options))


def test_an_antialiased_frame_fills_a_large_gpu(monkeypatch):
    grids = []
    with emulated_cuda() as driver:
        monkeypatch.setattr(driver, "launch", lambda function, grid, *rest: grids.append(grid))
        driver.dry_run = True
        xk.resample(np.zeros((1, 1080, 1920, 3), "uint8"), (224, 224), device="cuda", **TO_TENSOR)
    assert grids[-1][0] >= 4 * 132


@pytest.mark.parametrize("name", CASES)
def test_the_bits_of_the_cpu(rng, name, cuda):
    call = call_of(rng, name)
    assert_same_bits(call(cuda), call("cpu"))


@pytest.mark.parametrize("name", ["rgb shrunk", "volume", "pixels", "antialiased"])
def test_wide_indices(rng, name, cuda, wide_indices):
    call = call_of(rng, name)
    assert_same_bits(call(cuda), call("cpu"))


@pytest.mark.parametrize(
    ("shape", "size"), [((2, 7, 9, 36), (23, 15)), ((2, 70, 31, 3), (75, 41)), ((2, 90, 50, 1), (9, 7))]
)
def test_threads_and_blocks_that_take_several_rows(rng, cuda, tune, shape, size):
    tune("resample.enough_threads", 1)
    tune("resample.enough_blocks", 1)
    x, options = random(rng, shape), {"antialias": True, **NHWC}
    assert_same_bits(xk.resample(x, size, device=cuda, **options), xk.resample(x, size, **options))


def test_the_longest_chain_fits_in_a_kernels_arguments(rng, cuda, wide_indices):
    x = random(rng, (40,), "float64")
    chain = [xk.post.binary("select", i, rng.random(50) < 0.97) for i in range(32)]
    assert_same_bits(xk.resample(x, 50, post_ops=chain, device=cuda), xk.resample(x, 50, post_ops=chain))


@pytest.mark.parametrize(
    ("size", "options"), [((40, 96), {}), ((9, 16), {"antialias": True}), ((40, 96), {"interpolation": "nearest"})]
)
def test_views_on_the_gpu(rng, cuda, size, options):
    """Shifted views allow no packs, and reversed ones have negative strides."""
    pytest.importorskip("cupy")
    x = random(rng, (2, 3, 33, 68))
    on_gpu = xk.to_device(x, cuda)
    for view in (np.s_[..., 1:65], np.s_[::-1, :, ::-1, :64], np.s_[..., ::2]):
        for columns in (np.s_[..., 4:], np.s_[..., 1:-3]):
            out = xk.to_device(np.zeros((2, 3, size[0], size[1] + 4), "float32"), cuda)
            expected = np.zeros(out.shape, "float32")
            xk.resample(on_gpu[view], size, out=out[columns], **options)
            xk.resample(x[view], size, out=expected[columns], **options)
            assert_same_bits(xk.to_device(out, "cpu"), expected)


def test_numbers_and_lists_go_with_gpu_arrays_and_are_uploaded_once(rng):
    cupy = pytest.importorskip("cupy")
    x = random(rng, (1, 20, 30, 3), "uint8")
    with emulated_cuda() as driver:
        on_gpu = xk.to_device(x, "cuda")
        xk.resample(on_gpu, (5, 7), **TO_TENSOR)
        driver.capturing = True
        results = [xk.resample(on_gpu, (5, 7), **TO_TENSOR) for _ in range(3)]
        driver.capturing = False
        assert isinstance(results[-1], cupy.ndarray)
        assert_same_bits(xk.to_device(results[-1], "cpu"), xk.resample(x, (5, 7), **TO_TENSOR))
        with pytest.raises(ValueError, match=r"operand of post_ops\[0\] is on cpu"):
            xk.resample(on_gpu, (5, 7), layout="NHWC", post_ops=[xk.post.prelu(np.ones(3))])
