"""Runs a conversion over an array, on either device."""

from typing import Annotated, NamedTuple

import numpy as np

from tests.support.launches import run_launch
from xkern.cpu import jit
from xkern.cpu.runtime import launch
from xkern.cpu.simd.memory import Pointer
from xkern.cuda.jit.emit import Formula
from xkern.cuda.jit.parameters import Memory
from xkern.cuda.jit.program import Program
from xkern.cuda.runtime.launch import Kernel
from xkern.formulas import convert

_TEMPLATE = """
extern "C" __global__ void apply(PARAMETERS) {
    const int i = blockIdx.x * 256 + threadIdx.x;
    if (i < count) out[i] = formula(a[i]);
}
"""


def _formula(name, dtype):
    return lambda a: getattr(convert, name)(a, dtype)


@launch.kernel
def _on_cpu(name, given, dtype):
    @jit.traced
    def step(out, a, count):
        out.store(_formula(name, dtype)(a.load(16, count)), count)

    def loop(first: int, last: int, scratch: Pointer, out: Pointer, a: Pointer, count: int):
        for i in range(16 * first, 16 * last, 16):
            step(out + i, a + i, count - i)

    return jit.source(loop, scratch=dtype, out=dtype, a=given)


class _Arguments(NamedTuple):
    out: Annotated[Memory, "Out*"]
    a: Annotated[Memory, "const In*"]
    count: int


def evaluate(name, a, dtype, device="cpu"):
    dtype = np.dtype(dtype)

    def prepare(*views):
        if device == "cpu":
            return _on_cpu(name, a.dtype, dtype).launch(-(-a.size // 16), a.size, *views, a.size)
        names = {"In": a.dtype, "Out": dtype, "formula": Formula(_formula(name, dtype), a.dtype)}
        kernel = Kernel(Program("apply", _TEMPLATE, _Arguments, names))
        return kernel.launch(-(-a.size // 256), 256, _Arguments(*views, a.size))

    return run_launch(prepare, a.shape, dtype, (a,), device)
