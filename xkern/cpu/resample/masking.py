"""The stages for missing data and alpha, and for outputs that get a given element.

A tile's samples are weighed into scratch: their terms, and then as many planes of their weights. The other stages
resize both alike, and the first sums are then divided by the second.
"""

from xkern.core.dtypes import DType, unsigned
from xkern.cpu.epilogue import VECTOR, Patch, divide_sums, mark_missing
from xkern.cpu.jit import Source, inline, source, traced
from xkern.cpu.resample.stages import run_stage, spread_rows
from xkern.cpu.resample.tile import Extras, ResizeJob, Tile, row_of, stack
from xkern.cpu.simd.memory import Pointer
from xkern.formulas import masking
from xkern.formulas.value import Value

_SOURCE_NODATA, _RESULT_NODATA, _FILL, _LEAST_WEIGHT = (
    list(Extras.__annotations__).index(name) * 8 for name in ("source_nodata", "result_nodata", "fill", "least_weight")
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
def overwrite(itemsize: int, fills: bool) -> Source:
    """In the result, gives `nodata` to the outputs that weigh too little, and the fill to those that are outside."""
    bits = unsigned(itemsize)

    @inline
    def mark_channel(job: ResizeJob, tile: Tile, channel: int) -> None:
        of, to, out, values = job.source_channels.lanes, job.result_channels.lanes, tile.result, tile.values
        fill, nodata = (job.extras + _FILL).view(bits)[0], (job.extras + _RESULT_NODATA).address()
        together = to if of == to else 1  # channels that are marked as one long row
        for i in range(tile.d.count):
            corner = row_of(out, channel // to, i, 0) + channel % to * itemsize
            if job.stages.mark and channel % together == 0:
                weights = row_of(values, tile.planes + channel // of, i, 0) + channel % of * job.itemsize
                step, length = to // together * itemsize, tile.w.count * together
                patch = Patch(corner.address(), out.row, step, tile.h.count, length, values.row)
                mark_missing(job.stages.mark, weights, of // together, patch, nodata, job.extras + _LEAST_WEIGHT)
            for j in range(tile.h.count if fills else 0):
                at, is_outside = (corner + j * out.row).view(bits), tile.d.outside[i] | tile.h.outside[j]
                for pixel in range(tile.w.count):
                    if is_outside | tile.w.outside[pixel]:
                        at[pixel * to] = fill

    def run(job: ResizeJob, tile: Tile) -> None:
        step = job.source_channels.step * job.source_channels.lanes
        for channel in range(min(step, job.channels - tile.group * step)):
            mark_channel(job, tile, channel)

    return source(run)
