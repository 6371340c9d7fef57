"""Sums over the axes along which an operand was broadcast, in one order on both devices.

Axes of length 1 aside, neighbouring summed axes count as one, in C order. The last such axis is summed first. Along it,
neighbours are added in pairs, then neighbouring sums in pairs, and so on; an odd one at the end goes on unchanged.
Runs of any power of two are whole branches of that tree, so each back end may cut it where it likes.
"""

import functools
import itertools
import math
from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xkern.core.arrays import temporary
from xkern.core.dtypes import DType, int64
from xkern.core.view import View, view_of_numpy
from xkern.formulas.graph import Graph, record
from xkern.formulas.typed import saturated
from xkern.plans.operations import Elementwise, Sum

_SHORTEST_RUN = 4  # of terms that are worth adding up before they go through memory


class Finish(NamedTuple):
    """How a sum becomes a result."""

    work: DType
    result: DType
    divides: bool = False


@functools.cache
def finishing(finish: Finish) -> Graph:
    """Returns the formula of a sum and the number of its terms."""
    work, result, divides = finish
    return record(lambda total, count: saturated(total / count.astype(work) if divides else total, result), work, int64)


@functools.cache
def identity(work: DType, count: int = 1) -> Graph:
    return record(lambda *values: values, *[work] * count)


def first_axes(shape: Sequence[int], summed: Sequence[int]) -> tuple[int, ...]:
    """Returns the neighbouring axes that are summed first on the way to a shape of the same rank."""
    axes: tuple[int, ...] = ()
    for axis in reversed(range(len(shape))):
        if summed[axis] != shape[axis]:
            axes = (axis, *axes)
        elif axes and shape[axis] != 1:
            break
    return axes


def without(shape: Sequence[int], axes: Sequence[int]) -> tuple[int, ...]:
    """Returns the shape with length 1 along some axes."""
    return tuple([1 if axis in axes else length for axis, length in enumerate(shape)])


def is_wound(view: View, axes: Sequence[int]) -> bool:
    return any(view.strides[a] != view.strides[b] * view.shape[b] for a, b in itertools.pairwise(axes))


def finished(totals: View, target: View, finish: Finish, count: int) -> Elementwise:
    divisor = view_of_numpy(np.array(count, int64)).broadcast_to(target.shape)
    return Elementwise(finishing(finish), (target,), (totals, divisor))


def _through_memory(
    formula: Graph, outs: tuple[View, ...], inputs: tuple[View, ...], axes: tuple[int, ...], place: int
) -> Generator[Elementwise | Sum, None, list[View]]:
    """Returns dense arrays that have the same sums along the axes as the formula's last results.

    They are the terms themselves, unless the last axes that no array winds through divide into branches of the tree.
    """
    shape, work, whole = inputs[0].shape, formula.results[-1], (*outs, *inputs)
    while any(is_wound(view, axes) for view in whole):
        axes = axes[1:]
    length, count = math.prod([shape[axis] for axis in axes]), len(formula.outputs) - len(outs)
    if (run := length & -length) < _SHORTEST_RUN:
        terms = [temporary(shape, work, place) for _ in range(count)]
        yield Elementwise(formula, (*outs, *terms), inputs)
        return terms
    last = axes[-1]
    before, after = (*without(shape, axes)[:last], length // run), shape[last + 1 :]

    def in_runs(view: View, terms: int) -> View:
        strides = view.strides
        return view.restride((*before, terms, *after), (*strides[:last], terms * strides[last], *strides[last:]))

    partials = [temporary((*before, *after), work, place) for _ in range(count)]
    written, read = (tuple([in_runs(view, run) for view in views]) for views in (outs, inputs))
    yield from evaluate_and_sum(
        formula, written, [in_runs(x, 1) for x in partials], read, [Finish(work, work)] * count, 0
    )
    return partials


def evaluate_and_sum(
    formula: Graph,
    outs: tuple[View, ...],
    targets: Sequence[View],
    inputs: tuple[View, ...],
    finishes: Sequence[Finish],
    count: int,
) -> Iterator[Elementwise | Sum]:
    """The formula's last results, which have one type, are summed to `targets` with the same `first_axes`.

    `count` is what a finish divides by.
    """
    shape, work, place, whole = inputs[0].shape, formula.results[-1], targets[0].place, (*outs, *inputs)
    axes = first_axes(shape, targets[0].shape)
    summed, largest = without(shape, axes), max(whole, key=lambda view: view.unbroadcast().size)
    # In memory, the summed axes go where the last of them lies.
    order = largest.restride(without(shape, axes[:-1]), largest.strides).order()
    nested = [each for x in order if summed[x] > 1 or x in axes[-1:] for each in (axes if x in axes else [x])]
    wound = [view for view in whole if is_wound(view, axes)]
    if not axes or any(x in outs or nested[-1] != axes[-1] or x.strides[axes[-1]] not in (0, 1) for x in wound):
        partials = yield from _through_memory(formula, outs, inputs, axes, place)
    else:
        partials = [
            each if each.shape == summed and finish == (work, work, False) and each.is_dense(order)
            else temporary(summed, work, place, order)
            for each, finish in zip(targets, finishes, strict=True)
        ]  # fmt: skip
        written, totals, read = (tuple([x.transpose(nested) for x in views]) for views in (outs, partials, inputs))
        yield Sum(formula, written, totals, read, range(nested.index(axes[0]), nested.index(axes[-1]) + 1))
    for partial, target, finish in zip(partials, targets, finishes, strict=True):
        if partial.shape != target.shape:
            yield from evaluate_and_sum(identity(work), (), [target], (partial,), [finish], count)
        elif partial is not target:
            yield finished(partial, target, finish, count)
