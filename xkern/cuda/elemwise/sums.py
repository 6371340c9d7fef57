"""A formula whose last results are summed along one axis. Each launch adds up runs of a power of two terms."""

import math

from xkern.core.arrays import temporary
from xkern.core.axes import merge_axes
from xkern.core.dtypes import uint64, unsigned
from xkern.core.integers import ceil_div
from xkern.core.view import CPU, View, dense_strides
from xkern.cuda.elemwise.arguments import (
    NUMBER,
    PACK_BYTES,
    REPEATED,
    ROWS,
    SCATTERED,
    WOUND,
    Place,
    SumArguments,
    Variant,
    operands,
    own_nest,
    unrolled,
)
from xkern.cuda.jit.emit import Formula
from xkern.cuda.jit.program import Definitions
from xkern.cuda.runtime import launch
from xkern.cuda.runtime.tuning import tuned
from xkern.formulas.graph import Graph
from xkern.plans.backend import Steps
from xkern.plans.operations import Sum
from xkern.plans.sums import identity, is_wound, without

_THREAD_BITS, _WARP_BITS = 8, 5
_LINE_BYTES = 128  # that a block reads of each row at least, when rows are summed


@launch.kernel("elemwise_sums", SumArguments)
def _sums(variant: Variant, sums: int, along: bool, width: int, items: int) -> Definitions:
    work = variant.formula.results[-1]
    return {
        **variant.definitions(),
        **{"Work": work, "SUMS": sums, "ALONG": along, "WIDTH": width, "ITEMS": items, "THREADS": 1 << _THREAD_BITS},
        "as_term": Formula(lambda word: word.astype(unsigned(work.itemsize)).view(work), uint64),
    }


def _bits_for(count: int) -> int:
    return (count - 1).bit_length()


def _reach(view: View, width: int) -> int:
    """Of a pack along the last axis."""
    if view.place == CPU:
        return NUMBER
    if width == 1:
        return REPEATED
    if (row := own_nest(view.shape, view.strides)).rank > 1 and row.sizes[0] % width:  # only a wound array's can be
        return SCATTERED
    if not view.strides[-1]:
        return REPEATED
    is_aligned = launch.is_aligned(view, width) and not any(stride % width for stride in row.strides[1:])
    return ROWS if view.strides[-1] == 1 and is_aligned else SCATTERED


def _pack_width(formula: Graph, views: tuple[View, ...], length: int) -> int:
    width = unrolled(formula, PACK_BYTES // max(view.dtype.itemsize for view in views if view.place != CPU))
    width = math.gcd(width, length)
    return 1 if any(_reach(view, width) == SCATTERED and all(view.strides) for view in views) else width


def _first_round(totals: tuple[View, ...], axis: int, runs: int) -> tuple[tuple[View, ...], list[Sum]]:
    """Returns where the sums of so many runs of terms go, and what then remains to be done."""
    if runs == 1:
        return totals, []
    shape, work = (*totals[0].shape[:axis], runs, *totals[0].shape[axis + 1 :]), totals[0].dtype
    partials = tuple([temporary(shape, work, each.place) for each in totals])
    return partials, [Sum(identity(work, len(totals)), (), totals, partials, range(axis, axis + 1))]


def sum_up(
    formula: Graph, outs: tuple[View, ...], totals: tuple[View, ...], inputs: tuple[View, ...], axes: range
) -> Steps:
    given, terms, sums = (*outs, *inputs), math.prod(inputs[0].shape[axes.start : axes.stop]), totals[0].size
    joined = (*without(inputs[0].shape, axes)[: axes[-1]], terms, *inputs[0].shape[axes.stop :])
    strides = [view.strides for view in (totals[0].broadcast_to(joined), *given)]
    shape, (_, spread, *merged) = merge_axes(joined, dense_strides(joined), *strides)
    axis, along = spread.index(0), spread[-1] == 0
    whole = tuple([x if is_wound(x, axes) else x.restride(shape, own) for x, own in zip(given, merged, strict=True)])
    wound = [each for each in whole if each in given]
    totals = tuple([each.restride(without(shape, [axis]), spread) for each in totals])
    width = _pack_width(formula, whole, shape[-1]) if any(view.place != CPU for view in whole) else 1
    held = len(totals) + sum(all(view.strides) for view in inputs)
    items = unrolled(formula, width * max(tuned("elemwise.summed_packs") >> _bits_for(held), 1)) // width
    if along:
        items = min(items, 1 << _bits_for(ceil_div(terms, width)))
        sharing_bits = min(_bits_for(ceil_div(terms, items * width)), _WARP_BITS)
        span = items * width << sharing_bits
        parts = ceil_div(terms, span)
        blocks = ceil_div(sums * parts, 1 << _THREAD_BITS - sharing_bits)
    else:
        across_bits = _bits_for(min(sums, ceil_div(_LINE_BYTES, inputs[0].dtype.itemsize)) // width)
        sharing_bits = min(_bits_for(ceil_div(terms, items)), _THREAD_BITS - min(across_bits, _WARP_BITS))
        span, parts = items << sharing_bits, ceil_div(sums, width << _THREAD_BITS - sharing_bits)
        blocks = parts * ceil_div(terms, span)
    partials, later = _first_round(totals, axis, ceil_div(terms, span))
    views, kept = (*whole[: len(outs)], *partials, *whole[len(outs) :]), [i for i in range(len(shape)) if i != axis]
    places = [
        Place(0, 0, own_nest(x.shape, x.strides)) if x in wound
        else Place(x.strides[axis], x.strides[-1], own_nest([shape[i] for i in kept], [x.strides[i] for i in kept]))
        for x in views
    ]  # fmt: skip
    reaches = [_reach(x, width) + WOUND * (x in wound) for x in whole]
    kernel = _sums(Variant.of(formula, views, places, reaches), len(totals), along, width, items)
    arguments = SumArguments(*operands(views, places, len(formula.outputs)), terms, sums, parts, sharing_bits)
    return [kernel.launch(blocks, 1 << _THREAD_BITS, arguments), *later]
