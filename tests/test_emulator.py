"""Each kind of fault that the emulator claims to catch is planted, and must be caught in both orders of threads."""

import inspect

import numpy as np
import pytest

import xkern as xk
from tests.emulator import KernelFault, count_traffic, emulated_cuda
from xkern.core.call import Call
from xkern.core.dtypes import float32
from xkern.cuda import session, signature
from xkern.cuda.driver import ForeignStream
from xkern.cuda.launch import Kernel
from xkern.cuda.program import Program

HEAD = 'extern "C" __global__ void planted(float* out, const float* x, int n)'
PROLOGUE = "const int t = threadIdx.x, i = blockIdx.x * 64 + t; __shared__ float tile[64];"


def run(body, shared=0):
    """Two blocks of 64 threads, on arrays of 128 floats."""
    with Call("planted", "cuda") as call:
        x = call.read("x", np.arange(128, dtype=float32))
        out = call.output(None, (128,), float32)
        kernel = Kernel(Program("planted", f"{HEAD} {{ {PROLOGUE} {body} }}", {}))
        kernel.run(2, 64, out, call.fetch(x), 128, shared=shared)
        return call.finish()


PLANTED = {
    "read past the end": ("out[i] = x[i + 1];", "out-of-bounds read"),
    "read before the start": ("out[i] = x[i - 1];", "out-of-bounds read"),
    "read far away": ("out[i] = x[i + (1 << 29)];", "out-of-bounds read"),
    "write past the end": ("out[i + 1] = 0;", "out-of-bounds write"),
    "write to an input": ("const_cast<float*>(x)[i] = out[i] = 0;", "out-of-bounds write"),
    "wide read past the end": ("out[i] = load<8>(x + 124)[0];", "out-of-bounds read"),
    "static shared overrun": ("tile[t + 1] = out[i] = 0;", "out-of-bounds index"),
    "too little dynamic shared": ("dynamic_shared<float>()[t] = out[i] = 0;", "out-of-bounds write"),
    "misaligned pack": ("out[i] = load<4>(x + 1)[0];", "misaligned read"),
    "misaligned word": ("out[i] = *(const float*)((const char*)x + 2);", "misaligned read"),
    "no barrier before reading": ("tile[t] = x[i]; out[i] = tile[63 - t];", "missing barrier"),
    "no barrier before reuse": ("tile[t] = 1; __syncthreads(); out[i] = tile[63 - t]; tile[t] = 2;", "missing barrier"),
    "warp barrier across warps": ("tile[t] = 1; __syncwarp(); out[i] = tile[63 - t];", "missing barrier"),
    "divergent barriers": ("if (t < 32) __syncthreads(); else __syncthreads();", "different barriers"),
    "shuffle with a returned lane": ("if (t == 5) return; out[i] = __shfl_sync(~0u, 1.0f, 5);", "has returned"),
    "two threads write": ("out[i / 2] = 0;", "race: global"),
    "two blocks write": ("out[t] = 0; __syncthreads();", "race: global"),
    "read what another block writes": ("out[i] = 0; __syncthreads(); out[i] += out[127 - i];", "race|unwritten"),
    "unwritten output": ("if (i != 77) out[i] = 0;", "unwritten output: 4 of 512 bytes, from byte 308"),
    "accumulate without zeroing": ("out[i] += x[i];", "read of unwritten"),
    "index overflow": ("out[i] = float(n * (1 << 24) + i);", "integer overflow"),
    "float to int": ("out[i] = float(int(x[i] * 1e9f));", "does not fit"),
}


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("name", PLANTED)
def test_planted_faults_are_caught(name, backwards):
    body, complaint = PLANTED[name]
    with emulated_cuda(backwards=backwards), pytest.raises(KernelFault, match=complaint):
        run(body, shared=252)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("tile[t] = x[i]; __syncthreads(); out[i] = tile[63 - t];", np.arange(128) ^ 63),
        ("float* s = dynamic_shared<float>(); s[t] = x[i]; __syncwarp(); out[i] = s[t ^ 1];", np.arange(128) ^ 1),
        ("out[i] = __shfl_down_sync(~0u, x[i], 1);", np.arange(128) + (np.arange(128) % 32 < 31)),
        ("out[i] = float(__popc(__ballot_sync(~0u, t < 40)));", np.tile(np.repeat([32, 8], 32), 2)),
        (
            "__shared__ int sum; if (!t) sum = 0; __syncthreads(); atomicAdd(&sum, t); __syncthreads(); out[i] = sum;",
            np.full(128, 2016),
        ),
    ],
)
def test_correct_kernels_run(body, expected, cuda):
    assert run(body, shared=256).tolist() == expected.tolist()


@pytest.mark.parametrize("arguments", [(0, 0), (0, 0, 128), (0, 0, np.float32(128)), (0, np.int32(0), np.int32(1))])
def test_mismatched_arguments_are_caught(arguments):
    """Behind the launcher's own checks, as CuPy would take them."""
    with emulated_cuda() as driver, pytest.raises(KernelFault, match="mismatched arguments"):
        function = driver.load(Program("planted", HEAD + "{}", {}))
        driver.launch(function, (1, 1, 1), (1, 1, 1), arguments, 0, driver.stream(None), [])


def test_a_misread_struct_is_caught():
    text = 'struct Pair { int8 a; int32 b; }; extern "C" __global__ void planted(Pair pair) {}'
    program = Program("planted", text, {})
    (slot,) = program.parameters
    packed = np.dtype({"names": ["a", "b"], "formats": ["i1", "i4"], "offsets": [0, 1], "itemsize": 8})
    program.parameters = (signature.Slot("pair", packed, members=slot.members, struct="Pair"),)
    with emulated_cuda(), Call("planted", "cuda") as call, pytest.raises(RuntimeError, match="mismatched arguments"):
        call.output(None, (), float32)
        Kernel(program).run(1, 1, (1, 2))


@pytest.mark.parametrize(
    ("grid", "block", "arguments"),
    [
        (1, 1, (None, None)),
        (1, 1, (None, None, 2**31)),
        (1, 1, (None, None, 1.5)),
        (1, 1, (None, np.zeros(3, "int32"), 1)),
        (1, 1, (np.zeros(3, "float32"), None, 1)),
        ((1, 65536), 1, (None, None, 1)),
        (1, (64, 32), (None, None, 1)),
    ],
)
def test_the_launcher_refuses_what_cupy_would_let_through(grid, block, arguments):
    with emulated_cuda() as driver, Call("planted", "cuda") as call:
        call.output(None, (), float32)
        with pytest.raises(AssertionError):
            Kernel(Program("planted", HEAD + "{}", {})).run(grid, block, *arguments)
        assert not driver.launched


def test_the_emulator_has_the_drivers_methods():
    with emulated_cuda() as driver:
        for name, method in inspect.getmembers(session.Driver, inspect.isfunction):
            if name != "__init__":
                assert [*inspect.signature(method).parameters][1:] == [
                    *inspect.signature(getattr(driver, name)).parameters
                ]


def test_cupy_takes_the_arguments_as_they_are_packed():
    """CuPy converts the arguments before it needs the driver, so a wrong one fails in another way."""
    cupy = pytest.importorskip("cupy")
    if xk.devices() != ["cpu"]:
        pytest.skip("with a GPU, every launch shows this")
    text = (
        'struct P { int a[3]; }; extern "C" __global__ void k(float* x, P p, Divider d, float16 h, bool b, uint8 u) {}'
    )
    given = None, ([1, 2],), 3, 0.5, True, 7
    packed = tuple(slot.argument(x, None) for slot, x in zip(Program("k", text, {}).parameters, given, strict=True))
    function = cupy.cuda.Function.__new__(cupy.cuda.Function)
    for stream in (cupy.cuda.Stream.null, ForeignStream(0)):
        with pytest.raises(cupy.cuda.runtime.CUDARuntimeError):
            function((1, 1, 1), (1, 1, 1), packed, 0, stream)
    with pytest.raises(TypeError):
        function((1, 1, 1), (1, 1, 1), (*packed, "text"), 0, cupy.cuda.Stream.null)


@pytest.mark.parametrize(
    ("body", "sector_ratio", "conflicts"),
    [
        ("out[i] = x[i];", 1, 0),
        ("out[i] = x[i % 16 * 8 + i / 16];", 2.5, 0),
        ("float* s = dynamic_shared<float>(); s[t * 32] = out[i] = x[i];", 1, 4 * 31),
        ("float* s = dynamic_shared<float>(); s[t * 33] = out[i] = x[i];", 1, 0),
    ],
)
def test_traffic_is_counted(body, sector_ratio, conflicts):
    traffic = count_traffic(lambda: run(body, shared=64 * 33 * 4))
    assert (traffic.sector_ratio, traffic.bank_conflicts) == (sector_ratio, conflicts)


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
@pytest.mark.parametrize(
    ("a_shape", "b_shape", "transposed"),
    [
        ((40001,), (40001,), False),
        ((2, 4, 56, 56), (4, 1, 1), False),
        ((27, 480, 3), (3,), False),
        ((128, 160), (160, 128), True),
    ],
)
def test_elemwise_is_coalesced(a_shape, b_shape, transposed, dtype):
    a, b = np.ones(a_shape, dtype), np.ones(b_shape, dtype)
    traffic = count_traffic(lambda: xk.binary.sub(a, b.T if transposed else b, device="cuda"))
    assert traffic.sector_ratio <= 1.25 and traffic.bank_conflicts == 0
    assert transposed or traffic.wide_share > 0.8
