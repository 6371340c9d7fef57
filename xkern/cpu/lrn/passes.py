"""The single passes over memory into which `plans.lrn_passes` cuts a wide window."""

import numpy as np

from xkern.core import dtypes
from xkern.core.dtypes import DType, int64, uint8
from xkern.core.view import View
from xkern.cpu.jit import Source, inline, source, traced
from xkern.cpu.jit.helpers import address, ceil_div
from xkern.cpu.lrn.loops import CLEARED_LANES, clear
from xkern.cpu.lrn.steps import run_step, step_routine
from xkern.cpu.lrn.sums import Window
from xkern.cpu.runtime import launch
from xkern.cpu.simd.memory import Pointer
from xkern.formulas.value import Value
from xkern.plans.backend import Steps
from xkern.plans.lrn_operations import Plan, Step, Taps

_CHUNK = 2048  # elements of a task
_TAP_NANOSECONDS, _STEP_NANOSECONDS = 0.1, 0.6  # for an element on a Zen 3; they only decide how many threads pay


@launch.kernel
def _add_taps(real: DType) -> Source:
    width = CLEARED_LANES

    @traced
    def add(total: Pointer, terms: Pointer, count: Value) -> None:
        total.store(total.load(width) + terms.load(width, count))

    @traced
    def move(target: Pointer, total: Pointer, count: Value) -> None:
        target.store(total.load(width), count)

    @inline
    def add_all(
        totals: Pointer, terms: Pointer, taps: tuple[int, int, int], start: int, stop: int, period: int
    ) -> None:
        for tap in range(taps[2]):
            shift = taps[0] + tap * taps[1]
            for base in range(start - start % period, stop, period):
                end = min(stop, base + min(period, period - shift))
                for i in range(max(start, base + max(0, -shift)), end, width):
                    add(totals + i - start, terms + i + shift, end - i)

    def loop(
        first: int,
        last: int,
        scratch: Pointer,
        target: Pointer,
        size: int,
        period: int,
        a: Pointer,
        a_taps: tuple[int, int, int],
        b: Pointer,
        b_taps: tuple[int, int, int],
    ) -> None:
        for start in range(first * _CHUNK, last * _CHUNK, _CHUNK):
            stop = min(start + _CHUNK, size)
            for i in range(0, stop - start + width, width):
                clear(scratch + i)
            add_all(scratch, a, a_taps, start, stop, period)
            add_all(scratch, b, b_taps, start, stop, period)
            for i in range(start, stop, width):
                move(target + i, scratch + i - start, stop - i)

    return source(loop, scratch=real, target=real, a=real, b=real)


def add_taps(target: View, period: int, first: Taps, second: Taps) -> Steps:
    size, nanoseconds = target.size, target.size * _TAP_NANOSECONDS * (2 + first.count + second.count)
    arguments = (target, size, period, first.source, first[1:], second.source, second[1:])
    yield _add_taps(target.dtype).launch(ceil_div(size, _CHUNK), nanoseconds, *arguments, scratch=(_CHUNK + 32) * 8)


@launch.kernel
def _chunks() -> Source:
    def loop(
        first: int,
        last: int,
        scratch: Pointer,
        step: int,
        numbers: Pointer,
        size: int,
        sums: Pointer,
        x: Pointer,
        g: Pointer,
        own: Pointer,
        target: Pointer,
        itemsizes: tuple[int, int, int],
    ) -> None:
        start, count = first * _CHUNK, min(last * _CHUNK, size) - first * _CHUNK
        real, stored, written = start * itemsizes[0], start * itemsizes[1], start * itemsizes[2]
        scratch[0] = address(sums + real)
        inputs = x + stored, g + stored
        arrays = scratch, x + stored, g + stored, own + real, target + written, numbers
        run_step(step, count, *arrays, 0, 0, *inputs, target + written)  # no padding

    return source(loop, scratch=int64, numbers=uint8, sums=uint8, x=uint8, g=uint8, own=uint8, target=uint8)


def apply_step(step: Step, plan: Plan, sums: View, x: View, g: View, own: View, out: View) -> Steps:
    target = out if step.is_last else sums
    routine, itemsizes = step_routine(step, plan.dtype, plan.three_quarters, Window()).address, (sums, x, target)
    arguments = (
        routine,
        np.array(plan.numbers, dtypes.arithmetic(plan.dtype)),
        x.size,
        sums,
        x,
        g,
        own,
        target,
        tuple(each.dtype.itemsize for each in itemsizes),
    )
    yield _chunks().launch(ceil_div(x.size, _CHUNK), x.size * _STEP_NANOSECONDS, *arguments, scratch=8)
