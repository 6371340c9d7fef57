"""Sums over the axes along which an operand was broadcast, in one order on both devices.

Axes of length 1 aside, neighbouring summed axes count as one, in C order. The last such axis is summed first. Along it,
neighbours are added in pairs, then neighbouring sums in pairs, and so on; an odd one at the end goes on unchanged.
Runs of any power of two are whole branches of that tree, so each back end may cut it where it likes.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xkern.core.arrays import temporary
from xkern.core.dtypes import DType, int64
from xkern.core.view import View, view_of_numpy
from xkern.formulas.graph import Graph, record
from xkern.formulas.typed import saturated
from xkern.plans.operations import Elementwise, Sum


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
        partials = [temporary(shape, work, place) for _ in targets]  # the terms go through memory
        yield Elementwise(formula, (*outs, *partials), inputs)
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
