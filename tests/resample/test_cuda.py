"""What is particular to the CUDA kernels: their choice, their memory traffic, wide indices and arrays on the GPU."""

import numpy as np
import pytest

import xkern as xk
from tests.emulator import count_traffic, emulated_cuda
from tests.support.compare import assert_same_bits
from tests.support.data import bfloat16, random

NORMALISE = [xk.post.binary("sub", [[[1]], [[2]], [[3]]]), xk.post.binary("div", 2)]
TO_TENSOR = {"layout": "NHWC", "out_layout": "NCHW", "out_dtype": "float32", "post_ops": NORMALISE, "antialias": True}
NHWC = {"layout": "NHWC"}

# The benchmark's cases, scaled down: the function, shape, type, size and options, and the kernel that suits them.
CASES = {
    "rgb shrunk": (xk.resample, (1, 36, 384, 3), "uint8", (24, 256), NHWC, "across_first"),
    "rgb enlarged": (xk.resample, (1, 18, 240, 3), "uint8", (40, 512), NHWC, "across_first"),
    "planes": (xk.resample, (1, 2, 64, 64), "float32", (128, 128), {}, "across_first"),
    "nearest": (xk.resample, (1, 2, 64, 64), "float32", (128, 128), {"interpolation": "nearest"}, "across_first"),
    "bfloat16": (xk.resample, (1, 2, 64, 64), bfloat16, (128, 128), {}, "across_first"),
    "pixels": (xk.resample, (1, 8, 16, 64), "float32", (16, 32), NHWC, "direct"),
    "thumbnail": (xk.resample, (1, 2, 45, 1280), "float32", (14, 224), {}, "across_first"),
    "volume": (xk.resample, (1, 1, 8, 16, 64), "float32", (12, 24, 96), {}, "across_first"),
    "planes' gradient": (xk.resample_backward, (1, 2, 128, 128), "float32", (64, 64), {}, "rows_first"),
    "pixels' gradient": (xk.resample_backward, (1, 16, 32, 64), "float32", (8, 16), NHWC, "direct"),
    "antialiased": (xk.resample, (1, 154, 480, 3), "uint8", (32, 56), TO_TENSOR, "rows_first"),
}
SKIPS_PIXELS = ("thumbnail",)  # neighbouring threads read far apart, whatever the kernel


def call_of(rng, name):
    function, shape, dtype, size, options, _ = CASES[name]
    x = random(rng, shape, dtype)
    return lambda device: function(x, size, device=device, **options)


@pytest.mark.parametrize("name", CASES)
def test_each_case_takes_its_kernel(rng, name):
    with emulated_cuda() as driver:
        driver.dry_run = True
        call_of(rng, name)("cuda")
    assert [program.name for program in driver.launched] == [f"resample_{CASES[name][-1]}"]


@pytest.mark.parametrize("name", CASES)
def test_traffic(rng, name):
    traffic = count_traffic(lambda: call_of(rng, name)("cuda"))
    assert traffic.bank_conflicts == 0
    assert traffic.sectors_written <= 1.25 * traffic.sectors_written_needed
    assert name in SKIPS_PIXELS or traffic.sector_ratio <= 1.25


@pytest.mark.parametrize("name", CASES)
def test_the_bits_of_the_cpu(rng, name, cuda):
    call = call_of(rng, name)
    assert_same_bits(call(cuda), call("cpu"))


@pytest.mark.parametrize("name", ["rgb shrunk", "volume", "pixels", "antialiased"])
def test_wide_indices(rng, name, cuda, wide_indices):
    call = call_of(rng, name)
    assert_same_bits(call(cuda), call("cpu"))


def test_threads_that_take_several_rows(rng, cuda, monkeypatch):
    monkeypatch.setattr("xkern.cuda.resample.launches._BUSY_THREADS", 1)
    x = random(rng, (2, 7, 9, 36))
    assert_same_bits(xk.resample(x, (23, 15), device=cuda, **NHWC), xk.resample(x, (23, 15), **NHWC))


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
