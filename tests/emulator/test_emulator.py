"""Each kind of fault that the emulator claims to catch is planted, and must be caught in both orders of threads."""

import inspect
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Annotated, NamedTuple

import numpy as np
import pytest

import xkern as xk
from tests.emulator import KernelFault, count_traffic, emulated_cuda
from tests.support.launches import run_launch
from xkern.core.dtypes import float32
from xkern.cuda.jit.parameters import Divider, Memory
from xkern.cuda.jit.program import Program
from xkern.cuda.runtime import session
from xkern.cuda.runtime.driver import ForeignStream
from xkern.cuda.runtime.launch import Kernel

HEAD = 'extern "C" __global__ void planted(PARAMETERS)'
PROLOGUE = "const int t = threadIdx.x, i = blockIdx.x * 64 + t; __shared__ float tile[64];"


class Arguments(NamedTuple):
    out: Annotated[Memory, "float32*"]
    x: Annotated[Memory, "const float32*"]
    n: int


class Pair(NamedTuple):
    a: Annotated[int, "int8"]
    b: Annotated[Sequence[int], 3]


class Mixed(NamedTuple):
    pair: Pair
    x: Annotated[Memory, "float32*"]
    divider: Divider
    half: Annotated[float, "float16"]
    flag: Annotated[bool, "bool"]


MIXED = Mixed(Pair(1, [1, 2]), None, 3, 0.5, True)


def run(body, shared=0):
    """Two blocks of 64 threads, on arrays of 128 floats."""
    kernel = Kernel(Program("planted", f"{HEAD} {{ {PROLOGUE} {body} }}", Arguments, {}))
    arrays = [np.arange(128, dtype=float32)]
    return run_launch(
        lambda out, x: kernel.launch(2, 64, Arguments(out, x, 128), shared), (128,), float32, arrays, "cuda"
    )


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
    "wait for a later block": (
        "if (!i) out[0] = 0; __syncthreads(); if (!i) wait_for((unsigned*)out, 1);",
        "waits for work that has not started",
    ),
    "no phase between two shares": (
        "out[i] = 0; __syncthreads(); if (!t) wait_for((const unsigned*)x, 0); __syncthreads(); out[i] = out[i];",
        "race: global",
    ),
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


@pytest.mark.parametrize("change", ["shorter", "int64", "float32"])
def test_mismatched_arguments_are_caught(change):
    """Python's idea of the parameters is held against the compiler's."""
    program = Program("planted", HEAD + "{}", Arguments, {})
    *others, last = program.parameters
    program.parameters = others if change == "shorter" else (*others, last._replace(layout=np.dtype(change)))
    with emulated_cuda() as driver, pytest.raises(KernelFault, match="mismatched arguments"):
        driver.launch(driver.load(program), (1, 1, 1), (1, 1, 1), 0, 0, driver.stream(None), [])


def test_a_mispacked_struct_is_caught():
    program = Program("planted", HEAD + "{}", Mixed, {})
    pair, *others = program.parameters
    packed = np.dtype({"names": ["a", "b"], "formats": ["i1", "3i4"], "offsets": [0, 1], "itemsize": 16})
    program.parameters = (pair._replace(layout=packed), *others)
    with emulated_cuda(), pytest.raises(RuntimeError, match="mismatched arguments"):
        run_launch(lambda out: Kernel(program).launch(1, 1, MIXED), (), float32, [], "cuda")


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
    with pytest.raises(AssertionError):
        given = Arguments(*arguments) if len(arguments) == 3 else arguments
        Kernel(Program("planted", HEAD + "{}", Arguments, {})).launch(grid, block, given)


def test_the_emulator_has_the_drivers_methods():
    with emulated_cuda() as driver:
        for name, method in inspect.getmembers(session.Driver, inspect.isfunction):
            if not name.startswith("_"):
                assert [*inspect.signature(method).parameters][1:] == [
                    *inspect.signature(getattr(driver, name)).parameters
                ]


def test_cupy_takes_the_arguments_of_a_launch():
    """CuPy converts them before it needs the driver, so a wrong one fails in another way."""
    cupy = pytest.importorskip("cupy")
    if xk.devices() != ["cpu"]:
        pytest.skip("with a GPU, every launch shows this")
    driver = session.Driver.__new__(session.Driver)
    launch = cupy.cuda.driver.launchKernel
    driver.cuda = SimpleNamespace(driver=SimpleNamespace(ctxGetCurrent=lambda: 1, launchKernel=launch))
    function = cupy.cuda.Function.__new__(cupy.cuda.Function)
    for stream in (cupy.cuda.Stream.null, ForeignStream(0)):
        with pytest.raises(RuntimeError):
            driver.launch(function, (1, 1, 1), (1, 1, 1), 0, 0, stream, [])
    with pytest.raises(TypeError):
        driver.launch(function, (1, 1, 1), (1, 1, 1), "text", 0, cupy.cuda.Stream.null, [])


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
