"""The data gradient of remap and warp, which no step makes the host wait for.

It takes four launches: one clears the counters, remap_bin.cu lists the samples by where they fall, remap_gather.cu sums
each source pixel's terms from those lists, and remap_piles.cu does so for the pixels that have very many.
"""

import math
from typing import NamedTuple

from xkern.core import dtypes
from xkern.core.arrays import temporary
from xkern.core.dtypes import DType, uint32
from xkern.core.integers import ceil_div, round_up
from xkern.core.view import View
from xkern.cuda.jit.emit import Formula
from xkern.cuda.jit.program import Definitions
from xkern.cuda.remap import grid, positions
from xkern.cuda.remap.arguments import BinArguments, Bins, Cells, GatherArguments, Heap, Inverse, PileArguments
from xkern.cuda.remap.grid import BLOCK
from xkern.cuda.remap.positions import MATRICES, Lookup
from xkern.cuda.runtime import launch
from xkern.cuda.runtime.tuning import MULTIPROCESSORS, tuned
from xkern.formulas.convert import convert
from xkern.formulas.filters import FILTERS
from xkern.formulas.remap import BORDERS
from xkern.plans.backend import Steps
from xkern.plans.operations import fill
from xkern.plans.remap_operations import CHAIN, Map, Plan, Positions

MOST_TERMS = 1 << 26  # a batch with more is taken in parts, which bounds the temporary memory
_THREADS, _SCAN_ITEMS, _WARP = 256, 4, 32
_FAN = 16  # runs that each later pass of the sort merges
_PILE_WORDS, _PIECE_WORDS = 6, 2  # as in remap_piles.cu, where a piece has another for each list
_COUNTER_WORDS = 32  # for each group of counters, so that those that blocks wait on have a cache line of their own


def _cell_side(support: int) -> int:
    return max(1, support - 1)


def _keeps_footprints(lookup: Lookup) -> bool:
    return lookup.support > 2 or (lookup.support == 2 and lookup.form >= MATRICES)


def _first_run(lookup: Lookup) -> int:
    """The sort's first pass makes runs this long. That is all of a list, unless the samples crowd together."""
    return int(max(tuned("remap.first_run"), 2 * _cell_side(lookup.support) ** lookup.rank))


def _cell_definitions(lookup: Lookup) -> Definitions:
    return {
        **lookup.definitions(),
        "CELL": _cell_side(lookup.support),
        "KEPT": _keeps_footprints(lookup),
        "REFLECT": BORDERS.index("reflect"),
        "WRAP": BORDERS.index("wrap"),
        "weights": Formula(FILTERS[lookup.placing.interpolation].weights, lookup.real),
    }


class _Summing(NamedTuple):
    """The variant of remap_terms.cuh."""

    lookup: Lookup
    dtype: DType
    gaps: bool  # between the rows of `grad_out`
    one_result: bool

    def definitions(self) -> Definitions:
        return {
            **_cell_definitions(self.lookup),
            "Data": self.dtype,
            "CHAIN": CHAIN,
            "SKIPS_IDLE": self.lookup.skips_idle,
            "GAPS": self.gaps,
            "ONE_RESULT": self.one_result,
            "widen": Formula(lambda x: convert(x, self.lookup.real), self.dtype),
            "narrow": Formula(lambda x: convert(x, self.dtype), self.lookup.real),
        }


@launch.kernel("remap_bin", BinArguments)
def _bin(lookup: Lookup) -> Definitions:
    blocks = tuned("remap.bin_blocks") if lookup.real.itemsize == lookup.index_type.itemsize == 4 else 2
    return {
        **_cell_definitions(lookup),
        "LEAST_BLOCKS": blocks,
        "ITEMS": _SCAN_ITEMS,
        "FIRST_RUN": _first_run(lookup),
        "FAN": _FAN,
    }


@launch.kernel("remap_gather", GatherArguments)
def _gather(summing: _Summing, width: int, moved: int, steps: int, alone: bool) -> Definitions:
    return {**summing.definitions(), "ALONE": alone, "WIDTH": width, "MOVED": moved, "STEPS": steps}


@launch.kernel("remap_piles", PileArguments)
def _piles(summing: _Summing) -> Definitions:
    return summing.definitions()


class _Sizes(NamedTuple):
    cells: Cells
    images: int  # of the source, that have lists
    sharing: int  # images that each list serves
    lists: int  # that a source pixel merges
    most_candidates: int
    piece: int
    piles: int  # like the next two, the most that there can be
    pieces: int
    chains: int


def _sizes(plan: Plan, given: Positions, upstream: View, out: View) -> _Sizes:
    support = plan.placing.support
    side, sharing = _cell_side(support), upstream.shape[0] // given.images
    counts, images = [max(1, length // side) for length in plan.source_size], out.shape[0] // sharing
    samples = given.images * plan.pixel_samples * plan.output_pixels
    cells = Cells(counts, images * math.prod(counts), int(images > 1), samples, plan.output_pixels)
    # The most source pixels that have one sample among their candidates.
    reach = math.prod(min(length, 2 * side + length % side) for length in plan.source_size) if support > 1 else 1
    piece = max(tuned("remap.piece"), reach)
    most = max(tuned("remap.most_candidates"), 2 * reach, piece)
    bounds = samples * reach // most, samples * reach // piece, samples * plan.taps // CHAIN
    return _Sizes(cells, images, sharing, 2**plan.rank if support > 1 else 1, most, piece, *bounds)


class _Counters(NamedTuple):
    """Parts of one array, which starts as zeros."""

    whole: View
    bin_progress: View
    pile_progress: View
    longest: View
    claimed: View
    starts: View


def _counters(cells: int, index: DType, place: int) -> _Counters:
    header = 4 * _COUNTER_WORDS
    whole = temporary((header + round_up(cells + 1, _THREADS * _SCAN_ITEMS),), index, place)
    groups = [whole.slice(0, start, start + _COUNTER_WORDS) for start in range(0, header, _COUNTER_WORDS)]
    bins, piles = (View(each.address, (2,), (1,), uint32, place, each.owner) for each in groups[:2])
    return _Counters(whole, bins, piles, groups[2], groups[3], whole.slice(0, header, whole.size))


def _bins(lookup: Lookup, sizes: _Sizes, counters: _Counters, shares: int) -> Bins:
    index, place, samples, padded = lookup.index_type, counters.whole.place, sizes.cells.samples, counters.starts.size
    share_cells = round_up(ceil_div(padded, shares), _THREADS * _SCAN_ITEMS)
    keeps = _keeps_footprints(lookup)
    return Bins(
        starts=counters.starts,
        sorted=temporary((samples,), index, place),
        spare=temporary((samples,), index, place),
        owners=temporary((samples,), index, place),
        totals=temporary((shares,), index, place),
        longest=counters.longest,
        firsts=temporary((samples, lookup.rank), index, place) if keeps else None,
        weights=temporary((lookup.rank, samples, lookup.support), lookup.real, place) if keeps else None,
        padded_cells=padded,
        share_cells=share_cells,
        scanning_shares=ceil_div(padded, share_cells),
        unreported=min(_first_run(lookup), sizes.most_candidates // sizes.lists),
    )


def _heap(plan: Plan, lookup: Lookup, sizes: _Sizes, counters: _Counters) -> Heap:
    index, place, pixels = lookup.index_type, counters.whole.place, math.prod(plan.source_size)
    return Heap(
        longest=counters.longest,
        claimed=counters.claimed,
        piles=temporary((sizes.piles, _PILE_WORDS), index, place),
        pieces=temporary((sizes.pieces, _PIECE_WORDS + sizes.lists), index, place),
        chain_piles=temporary((sizes.chains,), index, place),
        chain_sums=temporary((sizes.chains, sizes.sharing, plan.channels), lookup.real, place),
        source_pixels=pixels,
        all_pixels=sizes.images * pixels,
        piece=sizes.piece,
        images=sizes.sharing,
        channels=plan.channels,
    )


def _split(plan: Plan, is_shared: bool, upstream: View, out: View) -> tuple[grid.Split, int]:
    """With the steps of a thread. Each slot and share merges the lists again, so there are as few as can be."""
    most = tuned("remap.most_sums")
    width = grid.pack_width(plan.channels, most, out, upstream)
    slot_bytes = min(
        grid.LINE_BYTES, max(grid.SECTOR_BYTES, ceil_div(plan.channels, most) * width * out.dtype.itemsize)
    )
    split = grid.split_of(plan.channels, width, slot_bytes, is_shared, out, upstream)
    return split, min(1 << (split.steps - 1).bit_length(), most // width)


def _sum_lists(plan: Plan, given: Positions, upstream: View, out: View) -> Steps:
    real, sizes = dtypes.arithmetic(out.dtype), _sizes(plan, given, upstream, out)
    cells, pixels = sizes.cells, math.prod(plan.source_size)
    largest = cells.samples * plan.taps, sizes.pieces, sizes.chains * sizes.sharing * plan.channels
    lookup = positions.lookup_for(plan, given, real, upstream, out, *largest)
    geometry, counters = positions.geometry(plan, given, out), _counters(cells.all, lookup.index_type, out.place)
    yield fill(counters.whole)
    shares = min(
        MULTIPROCESSORS * tuned("remap.bin_blocks"), ceil_div(max(cells.samples, cells.all // _SCAN_ITEMS), _THREADS)
    )
    bins = _bins(lookup, sizes, counters, shares)
    yield _bin(lookup).launch(shares, _THREADS, BinArguments(counters.bin_progress, bins, geometry, cells))

    is_shared = sizes.sharing > 1
    inverse = Inverse(bins.starts, bins.sorted, bins.firsts, bins.weights, sizes.most_candidates, is_shared)
    split, steps = _split(plan, is_shared, upstream, out)
    lines = grid.lines(upstream)
    common = out, upstream, inverse, geometry, cells, grid.lines(out), lines, *map(split.addressing, (out, upstream))
    one_result = given.index is None and plan.samples == 1 and sizes.images == given.images
    summing = _Summing(lookup, out.dtype, lines.length < plan.output_pixels, one_result)
    blocks, tiles = grid.tiles(split, pixels, plan.source_size[0], steps)
    moved = min(grid.moved(split.width, each) for each in (out, upstream))
    kernel = _gather(summing, split.width, moved, steps, grid.is_alone(tiles))
    yield kernel.launch(blocks, BLOCK, GatherArguments._make((*common, tiles)))
    if cells.samples > sizes.most_candidates:
        warps = min(
            MULTIPROCESSORS * tuned("remap.pile_warps"), ceil_div(max(sizes.pieces, sizes.images * pixels), _WARP)
        )
        arguments = PileArguments._make((*common, _heap(plan, lookup, sizes, counters), counters.pile_progress))
        yield _piles(summing).launch(warps, _WARP, arguments)


def backward_data(plan: Plan, given: Positions, upstream: View, out: View) -> Steps:
    together = max(1, MOST_TERMS // (plan.output_pixels * plan.pixel_samples * plan.taps))
    if given.images <= together or given.index is not None or out.shape[0] < given.images:
        yield from _sum_lists(plan, given, upstream, out)
        return
    for start in range(0, given.images, together):
        stop = min(start + together, given.images)
        views = tuple([each.slice(0, start, stop) for each in positions.views_of(given)])
        part = Map(views) if isinstance(given, Map) else given._replace(entries=views[0])
        yield from _sum_lists(plan, part, upstream.slice(0, start, stop), out.slice(0, start, stop))
