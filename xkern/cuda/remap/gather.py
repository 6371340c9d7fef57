"""Remap's data gradient: inverts the map into a sorted list of terms for each source pixel, and sums each list.

Only integers are added atomically, and sorting removes the order in which that happened. No step waits for the host.
"""

import math
from collections.abc import Generator

from xkern.core import dtypes
from xkern.core.arrays import temporary
from xkern.core.dtypes import DType
from xkern.core.integers import ceil_div, round_up
from xkern.core.view import View
from xkern.cuda.jit.emit import Formula
from xkern.cuda.jit.program import Definitions
from xkern.cuda.remap import grid
from xkern.cuda.remap.arguments import GatherArguments, Inverse, InvertArguments, MergeArguments, ScanArguments
from xkern.cuda.remap.grid import BLOCK, Lookup
from xkern.cuda.runtime import launch
from xkern.formulas.convert import convert
from xkern.formulas.filters import FILTERS
from xkern.plans.backend import Launch, Operation, Steps
from xkern.plans.operations import fill
from xkern.plans.remap_operations import CHAIN, Map, Plan

MOST_TERMS = 1 << 26  # a batch of maps with more is inverted in parts, which bounds the temporary memory
_THREADS = 256
_SCAN_ITEMS = 4
_FIRST_RUN, _FAN = 32, 16  # the sort's first pass makes runs this long, and each later one merges this many
_MOST_MERGE_BLOCKS = 4096  # a pass with no work then ends at once
_MOST_SUMS = 16  # in a thread's registers


@launch.kernel("remap_invert", InvertArguments)
def _invert(lookup: Lookup) -> Definitions:
    taps, counter = FILTERS[lookup.interpolation].support ** lookup.rank, dtypes.unsigned(lookup.index_type.itemsize)
    return {**lookup.definitions(), "TAPS": taps, "Counter": counter}


@launch.kernel("remap_scan", ScanArguments)
def _scan(index: DType) -> Definitions:
    return {"Index": index, "ITEMS": _SCAN_ITEMS, "UNREPORTED": _FIRST_RUN}


@launch.kernel("remap_merge", MergeArguments)
def _merge(index: DType) -> Definitions:
    return {"Index": index}


@launch.kernel("remap_gather", GatherArguments)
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


def _scannable(count: int, index: DType, place: int) -> View:
    return temporary((round_up(count, _THREADS * _SCAN_ITEMS),), index, place)


def _prefix_sums(values: View, count: int, largest: View | None) -> Steps:
    kernel, blocks, totals = _scan(values.dtype), ceil_div(count, (_THREADS * _SCAN_ITEMS)), None
    if blocks > 1 or largest is not None:
        totals = _scannable(blocks, values.dtype, values.place)
        yield kernel.launch(blocks, _THREADS, ScanArguments(values, count, totals, largest, None))
        yield from _prefix_sums(totals, blocks, None)
    yield kernel.launch(blocks, _THREADS, ScanArguments(values, count, None, None, totals))


def _inverse(plan: Plan, given: Map, lookup: Lookup) -> Generator[Launch | Operation, None, Inverse]:
    place = given.parts[0].place
    index, (width, height, *_), source_pixels = lookup.index_type, plan.source_size, math.prod(plan.source_size)
    pixels, lists = given.images * given.pixels, given.images * source_pixels
    count = pixels * plan.taps
    counters = _scannable(lists + _THREADS * _SCAN_ITEMS, index, place)
    yield fill(counters)
    ends, longest = counters.slice(0, 0, counters.size - 1), counters.slice(0, counters.size - 1, counters.size)
    terms, merged, owners = (temporary((count,), index, place) for _ in range(3))
    weights = temporary((count,), lookup.real, place)

    blocks = ceil_div(pixels, _THREADS)
    shared = grid.geometry(plan, given, (1, width, width * height)), given.pixels, pixels, source_pixels
    yield _invert(lookup).launch(blocks, _THREADS, InvertArguments(ends, None, None, None, *shared))
    yield from _prefix_sums(ends, lists, longest)
    yield _invert(lookup).launch(blocks, _THREADS, InvertArguments(ends, terms, owners, weights, *shared))

    both, run, blocks, most = (merged, terms), 1, ceil_div(count, _THREADS), given.pixels * plan.taps
    while run == 1 or run < most:
        span = _FIRST_RUN if run == 1 else min(run * _FAN, most)
        yield _merge(index).launch(
            blocks, _THREADS, MergeArguments(merged, terms, owners, ends, longest, lists, run, span)
        )
        terms, merged, run, blocks = merged, terms, span, min(blocks, _MOST_MERGE_BLOCKS)
    tap_bits, places = plan.taps.bit_length() - 1, ceil_div(count, CHAIN)
    return Inverse(ends, owners, both, weights, source_pixels, given.pixels, tap_bits, lists, places, given.images == 1)


def _sum_lists(plan: Plan, given: Map, upstream: View, out: View) -> Steps:
    real, terms = dtypes.arithmetic(out.dtype), given.images * given.pixels * plan.taps
    lookup = grid.lookup_for(plan, given, real, upstream, out, terms)
    inverse = yield from _inverse(plan, given, lookup)
    split = grid.split_of(given, _MOST_SUMS, upstream, out)
    steps = min(1 << (split.steps - 1).bit_length(), _MOST_SUMS // split.width)
    chains = split._replace(outer=split.outer if inverse.is_shared else 1)
    chain_sums = temporary((chains.outer, inverse.places, split.packs, split.width), real, out.place)
    arrays = out, upstream, chain_sums, inverse
    lines = grid.lines(out), grid.lines(upstream)
    strides = split.strides(*out.strides[:2]), split.strides(*upstream.strides[:2])
    if given.pixels * plan.taps >= CHAIN:
        blocks, tiles = grid.tiles(chains, inverse.places, 1, 1)
        kernel = _gather(lookup.index_type, out.dtype, split.width, 1, True)
        yield kernel.launch(blocks, BLOCK, GatherArguments(*arrays, tiles, *lines, *strides))
    blocks, tiles = grid.tiles(split, inverse.source_pixels, plan.source_size[0], steps)
    kernel = _gather(lookup.index_type, out.dtype, split.width, steps, False)
    yield kernel.launch(blocks, BLOCK, GatherArguments(*arrays, tiles, *lines, *strides))


def backward_data(plan: Plan, given: Map, upstream: View, out: View) -> Steps:
    together = max(1, MOST_TERMS // (given.pixels * plan.taps))
    if given.images <= together:
        yield from _sum_lists(plan, given, upstream, out)
        return
    for start in range(0, given.images, together):
        stop = min(start + together, given.images)
        part = Map(tuple([each.slice(0, start, stop) for each in given.parts]))
        yield from _sum_lists(plan, part, upstream.slice(0, start, stop), out.slice(0, start, stop))
