"""Remap and its map gradient: for each run of output pixels, find the taps once, then read them from every block."""

from typing import Any, NamedTuple

from xkern.core import dtypes
from xkern.core.dtypes import DType, uint8
from xkern.core.layouts import Axes
from xkern.core.view import View
from xkern.cpu.jit import Signature, Source, source, traced
from xkern.cpu.jit.helpers import ceil_div
from xkern.cpu.remap import sample, taps
from xkern.cpu.remap.runs import Runs, Strides, place, runs_of, strides_of
from xkern.cpu.remap.sample import FEW_LANES, Block, add_slopes, sample_run
from xkern.cpu.remap.scatter import clear
from xkern.cpu.remap.taps import GROUP, VOID, Locator, Table, locate, moved_to, three
from xkern.cpu.runtime import launch
from xkern.cpu.simd import lanes
from xkern.cpu.simd.memory import Pointer
from xkern.cpu.simd.records import interleave
from xkern.formulas.filters import FILTERS
from xkern.formulas.remap import pixels_per_unit
from xkern.formulas.value import Value, where
from xkern.plans.backend import Steps
from xkern.plans.remap_operations import PARTIAL_SUMS, Map, Plan, fill_table

# Pixels in a run. A table that serves one block stays in the L1 cache; many blocks each stream better in longer runs.
SHORT_RUN, LONG_RUN = 512, 2048
_TASKS_PER_THREAD = 4
_WIDEST_MOVE = 32
# Rough times on one AVX2 core, which only decide how many threads pay: for a pixel's taps, and for blending one.
_NANOSECONDS_PER_PIXEL, _NANOSECONDS_PER_TAP = 0.5, 0.12


class Sampler(NamedTuple):
    """The second stage of one call. A plane is one block of one of the images that share a map."""

    routine: int
    planes: int
    blocks: int
    block: Block
    source: Strides
    result: Strides
    fill_stride: int


@launch.kernel
def _sample() -> Source:
    def loop(
        first: int,
        last: int,
        table: Pointer,
        src: Pointer,
        parts: tuple[Pointer, Pointer, Pointer],
        out: Pointer,
        fill: Pointer,
        locator: Locator,
        sampler: Sampler,
        runs: Runs,
        shares: int,
    ) -> None:
        for task in range(first, last):
            share, image = task // runs.number % shares, task // runs.number // shares
            pixel, count, offset = place(runs, task % runs.number, sampler.result)
            locate(locator, table, parts, image, pixel, count)
            for plane in range(share * sampler.planes // shares, (share + 1) * sampler.planes // shares):
                n, block = image + plane // sampler.blocks, plane % sampler.blocks
                origin = src + n * sampler.source.image + block * sampler.source.block
                target = out + n * sampler.result.image + block * sampler.result.block + offset
                sample_run(
                    sampler.routine, table, origin, fill + block * sampler.fill_stride, target, count, sampler.block
                )

    return source(loop, table=uint8, src=uint8, parts=uint8, out=uint8, fill=uint8)


@Signature
def _write_totals(
    table: Pointer,
    sums: Pointer,
    parts: tuple[Pointer, Pointer, Pointer],
    count: int,
    partials: int,
    lengths: tuple[int, int, int],
) -> None:
    """Finishes the map gradient of a run."""


@_write_totals.routine
def _total(form: Table, coordinates: str, dtype: DType, interleaved: bool, by_pixel: bool) -> Source:
    """Adds up the map gradient's partial sums, which lie as `slope_many` (`by_pixel`) or `slope_few` leaves them."""
    rank, group_bytes = form.rank, form.group_bytes

    @traced
    def fetch(sums: Pointer, partial: Value) -> list[Value]:
        def vector(number: Any, axis: int) -> Value:
            return (sums + (number * rank + axis) * GROUP).load(GROUP)

        if not by_pixel:
            return [vector(partial, axis) for axis in range(rank)]
        squares = [lanes.transpose([vector(pixel, axis) for pixel in range(GROUP)]) for axis in range(rank)]
        return [sum(square[1:], square[0]) for square in squares]

    @traced
    def add(totals: tuple[Value, ...], more: tuple[Value, ...]) -> list[Value]:
        return [a + b for a, b in zip(totals, more, strict=True)]

    @traced
    def put(parts: Any, start: Value, count: Value, totals: Any, group: Pointer, lengths: Any) -> None:
        known = (form.flags(group).load(GROUP) & VOID) == 0
        scaled = [
            where(known, total * pixels_per_unit(coordinates, length.astype(form.real)), 0).astype(dtype)
            for total, length in zip(totals, lengths, strict=False)
        ]
        if interleaved:
            (parts[0] + start * rank).store(interleave(scaled), count * rank)
        else:
            for part, x in zip(parts, scaled, strict=False):
                (part + start).store(x, count)

    def total(
        group: Pointer,
        sums: Pointer,
        parts: tuple[Pointer, Pointer, Pointer],
        count: int,
        partials: int,
        lengths: tuple[int, int, int],
    ) -> None:
        for start in range(0, count, GROUP):
            totals = fetch(sums, 0)
            for partial in range(1, 1 if by_pixel else partials):
                totals = add(totals, fetch(sums, partial))
            put(parts, start, count - start, totals, group, lengths)
            group, sums = group + group_bytes, sums + PARTIAL_SUMS * rank * GROUP

    return source(total, group=uint8, sums=form.real, parts=dtype)


class Totals(NamedTuple):
    """The map gradient's last stage."""

    routine: int
    start: int  # of the partial sums in the scratch
    group_bytes: int
    used_bytes: int
    partials: int
    entry_bytes: int
    strides: tuple[int, int, int]


@launch.kernel
def _differentiate() -> Source:
    def loop(
        first: int,
        last: int,
        table: Pointer,
        src: Pointer,
        parts: tuple[Pointer, Pointer, Pointer],
        upstream: Pointer,
        out: tuple[Pointer, Pointer, Pointer],
        fill: Pointer,
        locator: Locator,
        sampler: Sampler,
        runs: Runs,
        totals: Totals,
    ) -> None:
        sums, whole, (x, y, z) = table + totals.start, sampler.block, locator.axes
        for task in range(first, last):
            image = task // runs.number
            pixel, count, offset = place(runs, task % runs.number, sampler.result)
            locate(locator, table, parts, image, pixel, count)
            for group in range(ceil_div(count, GROUP)):
                for start in range(0, totals.used_bytes, 64):
                    clear(sums + group * totals.group_bytes + start)
            for plane in range(sampler.planes):
                n, block = image + plane // sampler.blocks, plane % sampler.blocks
                origin = src + n * sampler.source.image + block * sampler.source.block
                factors = upstream + n * sampler.result.image + block * sampler.result.block + offset
                rest = Block(
                    whole.lanes, block * whole.lanes, whole.channels - block * whole.lanes, whole.strides, whole.lead
                )
                add_slopes(
                    sampler.routine, table, origin, fill + block * sampler.fill_stride, factors, count, rest, sums
                )
            targets = moved_to(out, totals.strides, image, pixel * totals.entry_bytes)
            _write_totals(totals.routine, table, sums, targets, count, totals.partials, (x.length, y.length, z.length))

    return source(loop, table=uint8, src=uint8, parts=uint8, upstream=uint8, out=uint8, fill=uint8)


def _prepare(plan: Plan, src: View, given: Map, result: View, sloped: bool) -> tuple[Table, Any, Locator, Sampler]:
    sizes, dtype, strides = Axes(*src.shape), src.dtype, taps.byte_strides(src)
    count = sizes.lane
    if plan.interpolation == "nearest":
        count *= dtype.itemsize
        piece = min(_WIDEST_MOVE, 1 << count.bit_length() - 1)
        pieces = ceil_div(count, piece) if count <= 2 * piece else None
        form, locator = taps.prepare(plan, given, dtypes.arithmetic(dtype), strides, slack=int(pieces == 2))
        stage = sample.copy_nearest(form.offset, piece, pieces)
    else:
        slack = sample.slack_for(FILTERS[plan.interpolation].support, dtype, count)
        form, locator = taps.prepare(plan, given, dtypes.arithmetic(dtype), strides, slack)
        if count <= FEW_LANES:
            stage = (sample.slope_few if sloped else sample.sample_few)(form, dtype, count)
        else:
            stage = (sample.slope_many if sloped else sample.sample_many)(form, dtype)
    fill, fill_stride = fill_table(plan.fill, dtype, sizes.block, sizes.lane)
    planes, steps = sizes.n // given.images * sizes.block, (strides_of(src), strides_of(result))
    lead = (form.side - 1) * sum(strides[1 : plan.rank]) + 2 * strides[1]  # two rows beyond a pixel's last
    block = Block(count, 0, plan.channels, (strides[1], strides[2]), lead)
    return form, fill, locator, Sampler(stage.address, planes, sizes.block, block, *steps, fill_stride * dtype.itemsize)


def _nanoseconds(plan: Plan, given: Map, result: View) -> float:
    return _NANOSECONDS_PER_PIXEL * given.images * given.pixels + _NANOSECONDS_PER_TAP * plan.taps * result.size


def _runs(given: Map, result: View, longest: int, nanoseconds: float, shortest: int) -> Runs:
    """Shorter ones if there would be too few for the threads."""
    threads = launch.threads_for(nanoseconds)
    even = given.images * given.pixels // (_TASKS_PER_THREAD * threads) if threads > 1 else longest
    return runs_of(result, min(longest, max(even, shortest)))


def forward(plan: Plan, src: View, given: Map, out: View) -> Steps:
    form, fill, locator, sampler = _prepare(plan, src, given, out, sloped=False)
    nanoseconds = _nanoseconds(plan, given, out)
    longest = LONG_RUN if sampler.planes > 1 and plan.taps <= 8 else SHORT_RUN
    runs = _runs(given, out, longest, nanoseconds, SHORT_RUN if sampler.planes > 1 else GROUP)
    tasks = given.images * runs.number
    shares = min(sampler.planes, -(-_TASKS_PER_THREAD * launch.threads_for(nanoseconds) // tasks))
    arguments = src, three(given.parts), out, fill, locator, sampler, runs, shares
    yield _sample().launch(tasks * shares, nanoseconds, *arguments, scratch=runs.length // GROUP * form.group_bytes)


def backward_map(plan: Plan, src: View, given: Map, upstream: View, out: Map) -> Steps:
    form, fill, locator, sampler = _prepare(plan, src, given, upstream, sloped=True)
    nanoseconds = 1.5 * _nanoseconds(plan, given, upstream)
    runs = _runs(given, upstream, LONG_RUN if sampler.planes > 1 else SHORT_RUN // 2, nanoseconds, GROUP)
    groups, by_pixel = runs.length // GROUP, src.shape[5] > FEW_LANES
    partial_bytes = plan.rank * GROUP * form.real.itemsize
    partials = PARTIAL_SUMS if by_pixel else min(PARTIAL_SUMS, src.shape[1] * src.shape[5])
    totals = Totals(
        _total(form, plan.coordinates, out.dtype, out.interleaved, by_pixel).address,
        groups * form.group_bytes,
        PARTIAL_SUMS * partial_bytes,
        partials * partial_bytes,
        partials,
        out.dtype.itemsize * (plan.rank if out.interleaved else 1),
        taps.map_strides(out),
    )
    arguments = src, three(given.parts), upstream, three(out.parts), fill, locator, sampler, runs, totals
    scratch = totals.start + groups * totals.group_bytes
    yield _differentiate().launch(given.images * runs.number, nanoseconds, *arguments, scratch=scratch)
