"""The stages for missing data and alpha, and for outputs that are outside.

A tile's samples are weighed into scratch: their terms, and then as many planes of their weights. The other stages
resize both alike, and the first sums are then divided by the second.
"""

from xkern.core.dtypes import DType, float32, float64, int64, unsigned
from xkern.cpu.epilogue import VECTOR, Patch, divide_sums, mark_missing
from xkern.cpu.jit import Source, inline, source, traced
from xkern.cpu.resample.stages import run_stage, spread_rows
from xkern.cpu.resample.tables import Table
from xkern.cpu.resample.tile import Extras, ResizeJob, Tile, row_of, stack
from xkern.cpu.simd.memory import Pointer
from xkern.formulas import masking
from xkern.formulas.value import Value

_SOURCE_NODATA, _RESULT_NODATA, _LEAST_WEIGHT = (
    list(Extras.__annotations__).index(name) * 8 for name in ("source_nodata", "result_nodata", "least_weight")
)


@run_stage.routine
def weigh(dtype: DType, work: DType, by_alpha: bool) -> Source:
    width = VECTOR // work.itemsize

    @traced
    def apply(terms: Pointer, weights: Pointer, samples: Pointer, i: Value, run: Value, extras: Pointer) -> None:
        sample, at = (samples.view(dtype) + i).load(width, run - i), weights.view(work) + i
        if by_alpha:
            term, weight = masking.weighed_by_alpha(sample, at.load(width), work)
        else:
            term, weight = masking.weighed_by_presence(sample, (extras + _SOURCE_NODATA).view(dtype)[0], work)
            at.store(weight)
        (terms.view(work) + i).store(term)

    def run_rows(job: ResizeJob, tile: Tile) -> None:
        d, h, out, origin, channels = tile.d, tile.h, tile.weighed, tile.source, job.source_channels
        run, extras, alpha = tile.w.span * channels.lanes, job.extras, tile.alpha
        stack(out, d.list_length, h.list_length)
        last_plane, last_lane = divmod(job.channels - 1, channels.lanes)
        alpha.routine, alpha.block.pixel, alpha.is_flat = job.stages.spread_alpha, origin.pixel, channels.lanes == 1
        alpha.step = dtype.itemsize if alpha.is_flat else 0
        for plane in range(tile.planes):
            for i in range(d.list_length):
                for j in range(h.list_length):
                    terms, weights = row_of(out, plane, i, j), row_of(out, tile.planes + plane, i, j)
                    if by_alpha:
                        at = row_of(origin, last_plane - tile.group * channels.step, d.listed[i], h.listed[j])
                        at += last_lane * dtype.itemsize
                        spread_rows(weights, 0, at, alpha, 1, tile.w.span, channels.lanes, job.itemsize)
                    samples = row_of(origin, plane, d.listed[i], h.listed[j])
                    for k in range(0, run, width):
                        apply(terms, weights, samples, k, run, extras)

    return source(run_rows)


@run_stage.routine
def divide(work: DType, by_alpha: bool) -> Source:
    def run_rows(job: ResizeJob, tile: Tile) -> None:
        values, channels, pixels = tile.values, job.source_channels, tile.w.count
        last_plane, last_lane = divmod(job.channels - 1, channels.lanes)
        for plane in range(tile.planes):
            for row in range(tile.d.count * tile.h.count):
                totals, weights = row_of(values, plane, 0, row), row_of(values, tile.planes + plane, 0, row)
                divide_sums(job.stages.divide_sums, totals, weights, pixels * channels.lanes)
                if by_alpha and tile.group * channels.step + plane == last_plane:  # alpha is the sum of the weights
                    for i in range(last_lane, pixels * channels.lanes, channels.lanes):
                        totals.view(work)[i] = weights.view(work)[i]

    return source(run_rows)


@run_stage.routine
def fill(itemsize: int, is_masked: bool) -> Source:
    """Gives the fill to the outputs that are outside, while they are in scratch. Its weight says if it is missing."""
    bits = unsigned(itemsize)
    work = float64 if itemsize == 8 else float32

    @inline
    def set_pixels(row: Pointer, lanes: int, element: int, w: Table, inside: tuple[int, int], is_whole: bool) -> None:
        for pixel in range(w.count if is_whole else inside[0]):
            row[pixel * lanes] = element
        for pixel in range(w.count if is_whole else inside[1], w.count):
            if w.outside[pixel]:
                row[pixel * lanes] = element

    def run(job: ResizeJob, tile: Tile) -> None:
        values, channels, w, first = tile.values, job.source_channels, tile.w, 0
        table = (job.extras + Extras.SIZE).view(int64) + 2 * job.post_count
        while first < w.count and w.outside[first]:
            first += 1
        end = first  # of the first run of pixels inside, which mostly is the only one
        while end < w.count and not w.outside[end]:
            end += 1
        for channel in range(tile.planes * channels.lanes):
            plane, lane = divmod(channel, channels.lanes)
            own = table + 2 * ((tile.group * channels.step * channels.lanes + channel) % Extras(job.extras).fill_count)
            for i in range(tile.d.count):
                for j in range(tile.h.count):
                    is_whole = tile.d.outside[i] | tile.h.outside[j] != 0
                    at = row_of(values, plane, i, j).view(bits) + lane
                    set_pixels(at, channels.lanes, own.view(bits)[0], w, (first, end), is_whole)
                    if is_masked:
                        weights = row_of(values, tile.planes + plane, i, j).view(work) + lane
                        set_pixels(weights, channels.lanes, _converted(1 - own[1], weights), w, (first, end), is_whole)

    return source(run)


_converted = traced(lambda number, like: number.astype(like.dtype))


@run_stage.routine
def overwrite(itemsize: int) -> Source:
    """In the result, gives `nodata` to the outputs that weigh too little."""

    def run(job: ResizeJob, tile: Tile) -> None:
        of, to, out, values = job.source_channels.lanes, job.result_channels.lanes, tile.result, tile.values
        step, nodata = job.source_channels.step * of, (job.extras + _RESULT_NODATA).address()
        together = to if of == to else 1  # channels that are marked as one long row
        for channel in range(0, min(step, job.channels - tile.group * step), together):
            for i in range(tile.d.count):
                corner = row_of(out, channel // to, i, 0) + channel % to * itemsize
                weights = row_of(values, tile.planes + channel // of, i, 0) + channel % of * job.itemsize
                apart, length = to // together * itemsize, tile.w.count * together
                patch = Patch(corner.address(), out.row, apart, tile.h.count, length, values.row)
                mark_missing(job.stages.mark, weights, of // together, patch, nodata, job.extras + _LEAST_WEIGHT)

    return source(run)
