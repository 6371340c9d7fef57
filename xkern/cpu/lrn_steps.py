"""The vector loops of lrn that take one element at a time.

Their temporaries are whole vectors long. They are kept apart from the sums because a loop that did both would be one
long chain of dependent operations, too long for the processor to overlap with the next.
"""

import functools

from xkern.core import dtypes
from xkern.core.dtypes import DType, int32
from xkern.cpu.jit import Routine, Source, routine, source, traced
from xkern.cpu.simd import lanes
from xkern.cpu.simd.memory import Pointer
from xkern.formulas import lrn as formulas
from xkern.formulas.convert import convert
from xkern.formulas.value import Value, maximum, rarely, where
from xkern.ops.lrn_plan import Step


def step_routine(step: Step, dtype: DType, three_quarters: bool) -> Routine:
    return _step(step, dtype, three_quarters and step.has_power)


@traced
def _read_numbers(table: Pointer) -> formulas.Numbers:
    return formulas.Numbers(*[table[i] for i in range(len(formulas.Numbers._fields))])


@routine
def _step(step: Step, dtype: DType, three_quarters: bool) -> Source:
    real, has_power = dtypes.arithmetic(dtype), step.has_power
    register = 32 // real.itemsize
    width, is_last = 4 * register, step.is_last

    @traced
    def is_ordinary(sums: Pointer, numbers: formulas.Numbers) -> Value:
        excesses = formulas.excess(formulas.energy(sums.load(width), numbers), numbers)
        worst = functools.reduce(maximum, lanes.split(excesses, register))
        return lanes.all_lanes(worst <= formulas.excess(numbers.high, numbers))

    @traced
    def ordinary(sums: Pointer, numbers: formulas.Numbers) -> Value:
        return formulas.ordinary_decay(formulas.energy(sums.load(width), numbers), numbers, three_quarters)

    @traced
    def shift_in(factors: Value, sums: Pointer, numbers: formulas.Numbers) -> Value:
        """Drops the first register of `factors` and appends one. A loop of these is less to compile."""
        more = formulas.decay(formulas.energy(sums.load(register), numbers), numbers, three_quarters)
        return lanes.concat([*lanes.split(factors, register)[1:], more])

    @traced
    def load(sums: Pointer) -> Value:
        return sums.load(width)

    @traced
    def finish(
        factors: Value,
        sums: Pointer,
        x: Pointer,
        g: Pointer,
        own: Pointer,
        target: Pointer,
        numbers: formulas.Numbers,
        count: Value,
        padding: tuple[Value, Value],
    ) -> None:
        here = convert(x.load(width, count), real)
        if is_last:
            result = here * factors if has_power else formulas.gradient(here, load(own), load(sums), numbers)
            target.store(convert(result, dtype), count)
            return
        terms = here * here
        if has_power:
            kept = convert(g.load(width, count), real) * factors
            terms = formulas.shared_term(here, kept, formulas.energy(load(sums), numbers))
            own.store(kept)
        live, block = (each.astype(int32) for each in padding)
        lane = lanes.vector(live, range(width), int32) & (block - 1)
        target.store(rarely(live != 0, lambda: where(lane < live, terms, 0), terms))

    @traced
    def prefetch(x: Pointer, g: Pointer, out: Pointer) -> None:
        """The step that computes the power has time to fetch what will be needed next."""
        for offset in range(0, width, 64 // dtype.itemsize):
            (x + offset).prefetch()
            (out + offset).prefetch(for_writing=True)
            if not is_last:
                (g + offset).prefetch()

    def run(
        count: int,
        sums: Pointer,
        x: Pointer,
        g: Pointer,
        own: Pointer,
        target: Pointer,
        table: Pointer,
        padding: tuple[int, int],  # the lanes of a block that count, or 0 for all, and the size of a block
        next_x: Pointer,
        next_g: Pointer,
        next_out: Pointer,
    ) -> None:
        numbers, i = _read_numbers(table), 0
        while i < count:
            factors = load(sums + i)
            if has_power:
                prefetch(next_x + i, next_g + i, next_out + i)
                if is_ordinary(sums + i, numbers):
                    factors = ordinary(sums + i, numbers)
                else:
                    for j in range(i, i + width, register):
                        factors = shift_in(factors, sums + j, numbers)
            finish(factors, sums + i, x + i, g + i, own + i, target + i, numbers, count - i, padding)
            i += width

    stored = dict.fromkeys(("x", "g", "next_x", "next_g", "next_out"), dtype)
    return source(run, sums=real, own=real, table=real, target=dtype if is_last else real, **stored)
