"""Runs a formula of one or two values over arrays, on either device."""

import numpy as np

from xkern.core.call import Call
from xkern.cpu import jit, launch
from xkern.cpu.simd.memory import Pointer
from xkern.cuda.emit import Formula
from xkern.cuda.launch import Kernel
from xkern.cuda.program import Program
from xkern.formulas import convert, elementary

_TEMPLATE = """
extern "C" __global__ void apply(Out* out, const In* a, const In* b, int count) {
    const int i = blockIdx.x * 256 + threadIdx.x;
    if (i < count) out[i] = formula(a[i], b[i]);
}
"""


def _formula(name, dtype):
    if name.startswith("convert"):
        return lambda a, b: getattr(convert, name)(a, dtype)
    function = getattr(elementary, name)
    return function if name in ("atan2", "power") else lambda a, b: function(a)


@launch.kernel
def _on_cpu(name, given, dtype):
    @jit.traced
    def step(out, a, b, count):
        out.store(_formula(name, dtype)(a.load(16, count), b.load(16, count)), count)

    def loop(first: int, last: int, scratch: Pointer, out: Pointer, a: Pointer, b: Pointer, count: int):
        for i in range(16 * first, 16 * last, 16):
            step(out + i, a + i, b + i, count - i)

    return jit.source(loop, scratch=dtype, out=dtype, a=given, b=given)


def evaluate(name, a, b=None, dtype=None, device="cpu"):
    dtype = a.dtype if dtype is None else np.dtype(dtype)
    with Call(name, device) as call:
        views = call.read("a", a), call.read("b", a if b is None else b)
        arguments = call.output(None, a.shape, dtype), *map(call.fetch, views), a.size
        if device == "cpu":
            _on_cpu(name, a.dtype, dtype).run(-(-a.size // 16), a.size, *arguments)
        else:
            names = {"In": a.dtype, "Out": dtype, "formula": Formula(_formula(name, dtype), a.dtype, a.dtype)}
            Kernel(Program("apply", _TEMPLATE, names)).run(-(-a.size // 256), 256, *arguments)
        return call.finish()
