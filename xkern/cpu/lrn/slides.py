"""The kernel of lrn for a short window over consecutive elements, as in NHWC: it slides along the flat array once.

Terms are shifted within registers, and masked where they belong to another pixel. A task is whole pixels. Its first and
last vectors go through scratch memory, so that it touches nothing beyond them and all other stores are aligned.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from xkern.core import dtypes
from xkern.core.dtypes import DType, uint8
from xkern.cpu import machine
from xkern.cpu.jit import Source, inline, source, traced
from xkern.cpu.jit.helpers import address
from xkern.cpu.lrn.steps import decayer, read_numbers
from xkern.cpu.lrn.sums import Window, in_order
from xkern.cpu.runtime import launch
from xkern.cpu.simd import lanes, streaming
from xkern.cpu.simd.memory import Pointer, moved
from xkern.formulas import lrn as formulas
from xkern.formulas.convert import convert
from xkern.formulas.lrn import Numbers
from xkern.formulas.value import Value

MOST_CHANNELS = 2048
TASK_ELEMENTS = 1 << 13
# Places in scratch memory, whose first byte says whether the masks are written.
_STAGED_X, _STAGED_G, _STAGED_OUT, MASKS = range(64, 4096, 1024)
MASK_PITCH = MOST_CHANNELS + 144  # elements. Row j has all ones where more than j channels come before
_STEP_BYTES = machine.VECTOR_REGISTERS // 4 * machine.VECTOR_BYTES  # so that the chains of their powers overlap
_AHEAD = 4096  # bytes from what is read or written to what is prefetched meanwhile


class SlideJob(NamedTuple):
    x: Pointer
    g: Pointer
    out: Pointer
    numbers: Pointer
    size: int
    channels: int
    task: int  # its elements
    streams: int


def _delayed(earlier: Value, latest: Value, count: int) -> Value:
    """Returns what came `count` elements before each of the latest."""
    return lanes.shuffle(earlier, range(latest.lanes - count, 2 * latest.lanes - count), latest)


def _sums(before: int, after: int, earlier: Value, latest: Value, masks: Pointer) -> Value:
    """Returns the sums for the elements at `masks`, whose last terms are the latest."""
    terms = []
    for offset in range(-before, after + 1):
        term = _delayed(earlier, latest, after - offset)
        if offset:
            mask = (masks + ((abs(offset) - 1) * MASK_PITCH + max(offset, 0))).load(term.lanes)
            term = (term.view(mask.dtype) & mask).view(term.dtype)
        terms.append(term)
    return in_order(terms)


def _vector_maker(dtype: DType, backward: bool, three_quarters: bool, window: Window, width: int) -> Callable[..., Any]:
    """Returns the code for `width` results, and for what the next ones need.

    The gradient finds ω `middle` elements on.
    """
    real, (before, after, _) = dtypes.arithmetic(dtype), window
    middle, decay = before * backward, decayer(real, three_quarters, width)

    def load(at: Pointer, offset: int) -> Value:
        return convert((at.view(dtype) + offset).load(width), real)

    @traced
    def energies(x: Pointer, earlier: Value, masks: Pointer, numbers: Numbers) -> tuple[Value, Value]:
        latest = load(x, middle + after)
        squares = latest * latest
        return squares, formulas.energy(_sums(before, after, earlier, squares, masks + middle), numbers)

    @traced
    def finish(x: Pointer, g: Pointer, kept: Any, omega: Value, factor: Value, masks: Pointer, numbers: Numbers) -> Any:
        if not backward:
            return kept, convert(load(x, 0) * factor, dtype)
        own = load(g, middle) * factor
        terms = formulas.shared_term(load(x, middle), own, omega)
        shared = _sums(after, before, kept[1], terms, masks)
        results = formulas.gradient(load(x, 0), _delayed(kept[0], own, middle), shared, numbers)
        return (own, terms), convert(results, dtype)

    @inline
    def make(x: Pointer, g: Pointer, carried: Any, masks: Pointer, numbers: Numbers) -> Any:
        squares, omega = energies(x, carried[0], masks, numbers)
        kept, results = finish(x, g, carried[1], omega, decay(omega, numbers), masks, numbers)
        return (squares, kept), results

    return make


@launch.kernel
def slide(dtype: DType, backward: bool, three_quarters: bool, window: Window) -> Source:
    real, itemsize = dtypes.arithmetic(dtype), dtype.itemsize
    width, reach = _STEP_BYTES // real.itemsize, max(window.before, window.after)
    read = width + window.before * backward + window.after
    made_bytes, read_bytes = width * itemsize, read * itemsize
    make = _vector_maker(dtype, backward, three_quarters, window, width)
    spread, fence = traced(lanes.splat, lanes=width), traced(streaming.fence)
    as_masks = traced(Pointer.view, dtype=dtypes.signed(real.itemsize))

    @inline
    def write_masks(masks: Pointer, channel: int, channels: int) -> None:
        for i in range(channels + read):
            for row in range(reach):
                masks[row * MASK_PITCH + i] = -1 if channel > row else 0
            channel = channel + 1 if channel + 1 < channels else 0

    @traced
    def prefetch(at: Pointer) -> None:
        for line in range(0, made_bytes, 64):
            moved(at, _AHEAD + line).prefetch()

    store, stream = (
        traced(lambda at, results, streams: streaming.write(at.view(dtype), results, streams), streams=each)
        for each in (False, True)
    )

    def loop(first: int, last: int, scratch: Pointer, job: SlideJob) -> None:
        start, stop = first * job.task * itemsize, min(last * job.task, job.size) * itemsize
        numbers, channels, masks = read_numbers(job.numbers), job.channels, as_masks(scratch + MASKS)
        misalignment = address(job.out) // itemsize % width  # which the masks share
        if not scratch[0]:
            write_masks(masks, -misalignment % channels, channels)
            scratch[0] = 1
        skipped = width + address(job.out + start) // itemsize % width  # the first vector only fills the registers
        unused, phase, step = spread(numbers.k), (misalignment - skipped) % channels, width % channels
        carried = unused, (unused, unused)
        for i in range(start - skipped * itemsize, stop, made_bytes):
            x, g, out, is_staged = job.x + i, job.g + i, job.out + i, i < start or i + read_bytes > stop
            if is_staged:
                for byte in range(max(start - i, 0), min(stop - i, read_bytes)):
                    scratch[_STAGED_X + byte], scratch[_STAGED_G + byte] = x[byte], g[byte]
                x, g = scratch + _STAGED_X, scratch + _STAGED_G
            prefetch(x)
            if backward:
                prefetch(g)
            carried, results = make(x, g, carried, masks + phase, numbers)
            phase += step if phase + step < channels else step - channels
            if is_staged:
                store(scratch + _STAGED_OUT, results)
                for byte in range(max(start - i, 0), min(stop - i, made_bytes)):
                    out[byte] = scratch[_STAGED_OUT + byte]
            elif job.streams:
                stream(out, results)
            else:
                store(out, results)
                prefetch(out)
        fence(scratch)

    return source(loop, scratch=uint8, x=uint8, g=uint8, out=uint8, numbers=real)
