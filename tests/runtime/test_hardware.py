"""What only a real GPU can show: streams, graphs, torch's tensors and very large arrays."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import xkern as xk
from tests.support.compare import assert_same_bits
from tests.support.process import python
from tests.support.samples import SAMPLES

pytestmark = pytest.mark.hardware

_SPIN = 'extern "C" __global__ void spin(long long n) { for (long long start = clock64(); clock64() - start < n;); }'


@pytest.fixture
def cupy():
    cupy = pytest.importorskip("cupy")
    yield cupy
    cupy.get_default_memory_pool().free_all_blocks()


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this torch has no CUDA")
    return torch


@pytest.mark.parametrize("name", SAMPLES)
def test_work_is_queued_on_the_callers_stream_without_waiting(name, cupy, rng):
    call, arrays = SAMPLES[name](rng)
    staged, inputs = [cupy.asarray(x) for x in arrays], [cupy.zeros(x.shape, x.dtype) for x in arrays]
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        call(*inputs)
        cupy.RawKernel(_SPIN, "spin")((1,), (1,), (1_000_000_000,))
        for x, real in zip(inputs, staged, strict=True):
            x.data.copy_from_device_async(real.data, x.nbytes, stream)
        for _ in range(2):  # recorded, then replayed
            result = None
            result = call(*inputs)
        assert not stream.done
        assert_same_bits(result.get(), call(*arrays))


@pytest.mark.parametrize("name", SAMPLES)
def test_cupy_graphs(name, cupy, rng):
    (call, first), (_, second) = SAMPLES[name](rng), SAMPLES[name](rng)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        inputs = [cupy.asarray(x) for x in first]
        call(*inputs)
        stream.begin_capture()
        result = call(*inputs)
        graph = stream.end_capture()
        for x, new in zip(inputs, second, strict=True):
            x.set(new)
        graph.launch(stream)
        assert_same_bits(result.get(), call(*second))


@pytest.mark.parametrize("name", SAMPLES)
def test_torch_streams_and_graphs(name, torch, rng):
    (call, first), (_, second) = SAMPLES[name](rng), SAMPLES[name](rng)
    with torch.cuda.stream(torch.cuda.Stream()):
        inputs = [torch.from_numpy(x).cuda() for x in first]
        assert_same_bits(call(*inputs).cpu().numpy(), call(*first))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = call(*inputs)
    for x, new in zip(inputs, second, strict=True):
        x.copy_(torch.from_numpy(new))
    graph.replay()
    assert_same_bits(result.cpu().numpy(), call(*second))


def test_torch_bfloat16_channels_last(torch):
    x = torch.randn(2, 24, 9, 9).bfloat16().contiguous(memory_format=torch.channels_last)
    result = xk.lrn(x.cuda(), alpha=1)
    assert result.is_contiguous(memory_format=torch.channels_last) and result.cpu().equal(xk.lrn(x, alpha=1))


def test_a_thread_that_has_never_used_cuda(cupy):
    x, results = cupy.arange(1000, dtype="float32"), []
    thread = threading.Thread(target=lambda: results.append(xk.binary.add(x, x)))
    thread.start()
    thread.join()
    assert_same_bits(results[0].get(), 2 * x.get())


@pytest.mark.parametrize(
    "call",
    [
        lambda x, to: xk.binary.mul(x, to(np.arange(8, dtype="float16").reshape(8, 1, 1))),
        lambda x, to: xk.reorder(x, "NCHW", "NHWC"),
        lambda x, to: xk.lrn(x, alpha=1),
        lambda x, to: xk.lrn_backward(x, x, alpha=1),
        lambda x, to: xk.resample(x, (65, 64)),
        lambda x, to: xk.resample_backward(x, (63, 64)),
        lambda x, to: xk.remap(x, to(np.full((64, 64, 2), 0.25, "float32")), coordinates="offset"),
        lambda x, to: xk.group_local(x, to(np.ones((4, 64, 64, 2, 1, 1, 2), "float16"))),
    ],
)
def test_more_than_2_to_the_31_elements(call, cupy, rng):
    if cupy.cuda.Device().mem_info[0] < 14 << 30:
        pytest.skip("needs 14 GB of free GPU memory")
    x = cupy.zeros((2**16 + 2, 8, 64, 64), "float16")
    ends = rng.standard_normal((4, *x.shape[1:])).astype("float16")
    x[:2], x[-2:] = cupy.asarray(ends[:2]), cupy.asarray(ends[2:])
    result = call(x, cupy.asarray)
    assert_same_bits(np.concatenate([result[:2].get(), result[-2:].get()]), call(ends, np.asarray))


def test_a_call_on_another_gpu_leaves_the_thread_as_it_was(cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    script = "import cupy, xkern; xkern.binary.add([1], [2], device='cuda:1')\n"
    assert python(script + "print(cupy.cuda.driver.ctxGetCurrent(), cupy.cuda.runtime.getDevice())") == "0 0"


def test_a_new_thread_can_call_on_another_gpu_again_and_again(cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    x = xk.to_device(np.ones(8, "f4"), "cuda:1")

    def work():
        sums = [xk.binary.add(x, x) for _ in range(3)]
        return cupy.cuda.runtime.getDevice(), [xk.to_device(each, "cpu")[0] for each in sums]

    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(work).result() == (0, [2, 2, 2])


def test_a_stream_that_was_set_with_use_is_kept(cupy, torch):
    stream, x, at = torch.cuda.Stream(), torch.ones(1, 3, 8, 8).cuda(), torch.ones(1, 8, 8, 2).cuda()
    cupy.cuda.Stream.from_external(stream).use()
    try:
        with torch.cuda.stream(stream):
            xk.remap(x, at, border="constant", border_value=(4, 5, 6))
        assert cupy.cuda.get_current_stream().ptr == stream.cuda_stream
    finally:
        cupy.cuda.Stream.null.use()


def test_to_device_waits_for_torchs_side_stream(torch):
    x = torch.zeros(8).cuda()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        assert xk.to_device(xk.binary.add(x, 7), "cuda").get().tolist() == [7] * 8


def test_kept_tables_lie_outside_the_pool_of_a_compiled_graph(torch):
    import xkern.torch as xt

    def model(x):
        return xt.interpolate(x, (23, 25), mode="bilinear")

    image = torch.randn(1, 3, 12, 13)
    there = image.cuda()
    torch._dynamo.mark_static_address(there)
    for _ in range(7):  # the next call keeps its tables
        model(there)
    compiled = torch.compile(model, mode="reduce-overhead", fullgraph=True)
    assert all(compiled(there).cpu().equal(model(image)) for _ in range(4))
