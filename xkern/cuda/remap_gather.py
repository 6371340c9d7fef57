"""Remap's data gradient: inverts the map into a sorted list of terms for each source pixel, and sums each list.

Only integers are added atomically, and sorting removes the order in which that happened. No step waits for the host.
"""

import math
from typing import NamedTuple

import numpy as np

from xkern.core import dtypes
from xkern.core.dtypes import DType
from xkern.core.view import View, view_of_numpy
from xkern.cuda import elemwise, launch, remap_grid
from xkern.cuda.emit import Formula
from xkern.cuda.program import Definitions
from xkern.cuda.remap_grid import BLOCK, Lookup
from xkern.formulas.binary import COPY
from xkern.formulas.convert import convert
from xkern.formulas.remap import TAPS
from xkern.ops.remap_plan import CHAIN, Map, Plan

MOST_TERMS = 1 << 26  # a batch of maps with more is inverted in parts, which bounds the temporary memory
_THREADS = 256
_SCAN_ITEMS = 4
_FIRST_RUN, _FAN = 32, 16  # the sort's first pass makes runs this long, and each later one merges this many
_MOST_MERGE_BLOCKS = 4096  # a pass with no work then ends at once
_MOST_SUMS = 16  # in a thread's registers


@launch.kernel("remap_invert")
def _invert(lookup: Lookup) -> Definitions:
    taps, counter = TAPS[lookup.interpolation] ** lookup.rank, dtypes.unsigned(lookup.index_type.itemsize)
    return {**lookup.definitions(), "TAPS": taps, "Counter": counter}


@launch.kernel("remap_scan")
def _scan(index: DType) -> Definitions:
    return {"Index": index, "ITEMS": _SCAN_ITEMS, "UNREPORTED": _FIRST_RUN}


@launch.kernel("remap_merge")
def _merge(index: DType) -> Definitions:
    return {"Index": index}


@launch.kernel("remap_gather")
def _gather(index: DType, dtype: DType, width: int, steps: int, chains: bool) -> Definitions:
    real = dtypes.arithmetic(dtype)
    return {
        "Index": index,
        "Data": dtype,
        "Real": real,
        "WIDTH": width,
        "STEPS": steps,
        "CHAINS": chains,
        "CHAIN": CHAIN,
        "FIRST_RUN": _FIRST_RUN,
        "FAN": _FAN,
        "UNROLLED_TERMS": 4 if steps * width <= 4 else 1,
        "widen": Formula(lambda x: convert(x, real), dtype),
        "narrow": Formula(lambda x: convert(x, dtype), real),
    }


class Inverse(NamedTuple):
    ends: View
    owners: View
    sorted: tuple[View, View]
    weights: View
    source_pixels: int
    pixels: int
    tap_bits: int
    lists: int
    places: int
    is_shared: int


def _scannable(count: int, index: DType) -> View:
    return launch.empty((count + -count % (_THREADS * _SCAN_ITEMS),), index)


def _prefix_sums(values: View, count: int, largest: View | None) -> None:
    kernel, blocks, totals = _scan(values.dtype), -(-count // (_THREADS * _SCAN_ITEMS)), None
    if blocks > 1 or largest is not None:
        totals = _scannable(blocks, values.dtype)
        kernel.run(blocks, _THREADS, values, count, totals, largest, None)
        _prefix_sums(totals, blocks, None)
    kernel.run(blocks, _THREADS, values, count, None, None, totals)


def _inverse(plan: Plan, given: Map, lookup: Lookup) -> Inverse:
    index, (width, height, *_), source_pixels = lookup.index_type, plan.source_size, math.prod(plan.source_size)
    pixels, lists = given.images * given.pixels, given.images * source_pixels
    count = pixels * plan.taps
    counters = _scannable(lists + _THREADS * _SCAN_ITEMS, index)
    zero = view_of_numpy(np.zeros((), index)).broadcast_to(counters.shape)
    elemwise.binary(COPY, zero, zero, counters)
    ends, longest = counters.slice(0, 0, counters.size - 1), counters.slice(0, counters.size - 1, counters.size)
    terms, merged, owners = (launch.empty((count,), index) for _ in range(3))
    weights = launch.empty((count,), lookup.real)

    blocks = -(-pixels // _THREADS)
    shared = remap_grid.geometry(plan, given, (1, width, width * height)), given.pixels, pixels, source_pixels
    _invert(lookup).run(blocks, _THREADS, ends, None, None, None, *shared)
    _prefix_sums(ends, lists, longest)
    _invert(lookup).run(blocks, _THREADS, ends, terms, owners, weights, *shared)

    both, run, blocks, most = (merged, terms), 1, -(-count // _THREADS), given.pixels * plan.taps
    while run == 1 or run < most:
        span = _FIRST_RUN if run == 1 else min(run * _FAN, most)
        _merge(index).run(blocks, _THREADS, merged, terms, owners, ends, longest, lists, run, span)
        terms, merged, run, blocks = merged, terms, span, min(blocks, _MOST_MERGE_BLOCKS)
    tap_bits, places = plan.taps.bit_length() - 1, -(-count // CHAIN)
    return Inverse(ends, owners, both, weights, source_pixels, given.pixels, tap_bits, lists, places, given.images == 1)


def _sum_lists(plan: Plan, given: Map, upstream: View, out: View) -> None:
    real, terms = dtypes.arithmetic(out.dtype), given.images * given.pixels * plan.taps
    lookup = remap_grid.lookup_for(plan, given, real, upstream, out, terms)
    inverse, walk = _inverse(plan, given, lookup), remap_grid.walk_of(given, _MOST_SUMS, upstream, out)
    steps = min(1 << (walk.steps - 1).bit_length(), _MOST_SUMS // walk.width)
    chains = walk._replace(outer=walk.outer if inverse.is_shared else 1)
    chain_sums = launch.empty((chains.outer, inverse.places, walk.packs, walk.width), real)
    arrays = out, upstream, chain_sums, inverse
    lines = remap_grid.lines(out), remap_grid.lines(upstream)
    strides = walk.strides(*out.strides[:2]), walk.strides(*upstream.strides[:2])
    if given.pixels * plan.taps >= CHAIN:
        blocks, grid = remap_grid.tiles(chains, inverse.places, 1, 1)
        _gather(lookup.index_type, out.dtype, walk.width, 1, True).run(blocks, BLOCK, *arrays, grid, *lines, *strides)
    blocks, grid = remap_grid.tiles(walk, inverse.source_pixels, plan.source_size[0], steps)
    _gather(lookup.index_type, out.dtype, walk.width, steps, False).run(blocks, BLOCK, *arrays, grid, *lines, *strides)


def backward_data(plan: Plan, given: Map, upstream: View, out: View) -> None:
    together = max(1, MOST_TERMS // (given.pixels * plan.taps))
    if given.images <= together:
        _sum_lists(plan, given, upstream, out)
        return
    for start in range(0, given.images, together):
        stop = min(start + together, given.images)
        part = Map(tuple([each.slice(0, start, stop) for each in given.parts]))
        _sum_lists(plan, part, upstream.slice(0, start, stop), out.slice(0, start, stop))
