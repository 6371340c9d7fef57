"""Sums over the axes along which an operand was broadcast, in one order on both devices.

Axes of length 1 aside, neighbouring summed axes count as one, in C order. The last such axis is summed first. Along it,
neighbours are added in pairs, then neighbouring sums in pairs, and so on; an odd one at the end goes on unchanged.
Runs of any power of two are whole branches of that tree, so each back end may cut it where it likes.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

from xkern.core import dtypes
from xkern.core.arrays import temporary
from xkern.core.axes import merge_axes
from xkern.core.dtypes import DType
from xkern.core.integers import ceil_div
from xkern.core.view import View, dense_strides
from xkern.formulas.convert import convert
from xkern.formulas.graph import Graph, record
from xkern.plans.operations import Elementwise, Sum, fill


@functools.cache
def _conversion(given: DType, wanted: DType, count: int = 1) -> Graph:
    return record(lambda *values: [convert(each, wanted) for each in values], *[given] * count)


def first_axes(shape: Sequence[int], summed: Sequence[int]) -> tuple[int, ...]:
    """Returns the neighbouring axes that are summed first on the way to a shape of the same rank."""
    axes = [axis for axis in reversed(range(len(shape))) if shape[axis] != 1]
    from_first = itertools.dropwhile(lambda axis: summed[axis] != 1, axes)
    return tuple(itertools.takewhile(lambda axis: summed[axis] == 1, from_first))[::-1]


def sum_to(terms: View, target: View) -> Iterator[Elementwise | Sum]:
    """Adds floats up, in float32 or wider, along the axes where the target has length 1. Both have one rank."""
    if not terms.size:
        yield fill(target)
    elif terms.shape == target.shape:
        yield Elementwise(_conversion(terms.dtype, target.dtype), (target,), (terms,))
    else:
        work = dtypes.arithmetic(terms.dtype, target.dtype)
        yield from evaluate_and_sum(_conversion(terms.dtype, work), (), (target,), (terms,))


def evaluate_and_sum(
    formula: Graph, outs: tuple[View, ...], targets: tuple[View, ...], inputs: tuple[View, ...]
) -> Iterator[Elementwise | Sum]:
    """The formula's last results, which are float32 or float64, are summed to `targets` with the same `first_axes`."""
    shape, work, place, whole = inputs[0].shape, formula.results[-1], targets[0].place, (*outs, *inputs)
    axes = first_axes(shape, targets[0].shape)
    if any(view.strides[a] != view.strides[b] * shape[b] for view in whole for a, b in itertools.pairwise(axes)):
        # Some array cannot take those axes as one, so the terms go through memory.
        partials = [temporary(shape, work, place) for _ in targets]
        yield Elementwise(formula, (*outs, *partials), inputs)
    else:
        summed = tuple([1 if axis in axes else length for axis, length in enumerate(shape)])
        joined = (*summed[: axes[-1]], math.prod(shape[axis] for axis in axes), *summed[axes[-1] + 1 :])
        largest = max(whole, key=lambda view: view.unbroadcast().size)
        order = largest.restride(joined, largest.strides).order()
        partials = [
            each if (each.shape, each.dtype) == (summed, work) and each.is_dense(order)
            else temporary(summed, work, place, order)
            for each in targets
        ]  # fmt: skip
        spread = [each.broadcast_to(joined) for each in partials]
        nest = merge_axes(joined, dense_strides(joined, order), *(view.strides for view in (*spread, *whole)))
        views = [view.restride(nest.shape, x) for view, x in zip((*spread, *whole), nest.strides[1:], strict=True)]
        axis, start, end = nest.strides[1].index(0), len(targets), len(targets) + len(outs)
        totals = tuple([each.slice(axis, 0, 1) for each in views[:start]])
        yield Sum(formula, tuple(views[start:end]), totals, tuple(views[end:]), axis)
    for partial, target in zip(partials, targets, strict=True):
        if partial is not target:
            yield from sum_to(partial, target)


def first_round(totals: tuple[View, ...], axis: int, terms: int, span: int) -> tuple[tuple[View, ...], list[Sum]]:
    """Returns where the sums of runs of `span` terms go, and what then remains to be done."""
    if terms <= span:
        return totals, []
    shape, work = (*totals[0].shape[:axis], ceil_div(terms, span), *totals[0].shape[axis + 1 :]), totals[0].dtype
    partials = tuple([temporary(shape, work, each.place) for each in totals])
    return partials, [Sum(_conversion(work, work, len(totals)), (), totals, partials, axis)]
