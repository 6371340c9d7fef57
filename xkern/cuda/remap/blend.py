"""What the forward pass and the positions' gradient share: the blend that remap_taps.cuh reads for, and the fill."""

from collections.abc import Callable
from typing import Any

import numpy as np

from xkern.core.dtypes import DType
from xkern.core.integers import ceil_div
from xkern.cuda.jit.emit import Callback, Formula, rolled
from xkern.cuda.remap.positions import Lookup
from xkern.formulas import remap as formulas
from xkern.formulas.filters import FILTERS
from xkern.formulas.value import Value
from xkern.plans.remap_operations import Plan

_MOST_UNROLLED_TAPS = 16


def blend(
    lookup: Lookup, held: DType, fields: int, skips_idle: bool, sloped: bool = False, votes: bool = False
) -> Formula:
    filter = FILTERS[lookup.placing.interpolation]

    def formula(read: Callable[..., list[Value]], fractions: list[Value]) -> list[Value]:
        def read_row(outer: tuple[Any, ...]) -> list[Value]:
            return [field for tap in range(filter.support) for field in read(tap, *outer)]

        if filter.support == 1:
            return read_row((0,))
        weights = [filter.weights(each) for each in fractions]
        if votes:
            return formulas.vote_on_labels(read_row, weights, fields)
        slopes = [formulas.slopes_of(filter, each) for each in fractions] if sloped else None
        looped_from = 2 if filter.support**2 <= _MOST_UNROLLED_TAPS else 1
        return formulas.blend(read_row, weights, slopes, fields, rolled, looped_from, skips_idle)

    return Formula(formula, Callback(held, fields), (lookup.real, lookup.rank))


def fills(plan: Plan, dtype: DType, count: int) -> np.ndarray:
    """Returns the fill for each of `count` channels, some of which may be padding."""
    return np.frombuffer(plan.fill * ceil_div(count * dtype.itemsize, len(plan.fill)), dtype, count)
