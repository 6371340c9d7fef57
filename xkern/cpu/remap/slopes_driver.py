"""The driver of the gradients for a map and for matrices."""

from typing import Any, NamedTuple

from xkern.core import dtypes
from xkern.core.dtypes import DType, float64
from xkern.core.view import View
from xkern.cpu.jit import Routine, Source, source, traced
from xkern.cpu.jit.helpers import ceil_div, round_up
from xkern.cpu.remap import matrix_sums, planning, slopes
from xkern.cpu.remap.finish import transposer
from xkern.cpu.remap.matrix_sums import PITCH, SPAN, SPARE, SpanJob, Spans, TotalJob
from xkern.cpu.remap.planning import (
    CANONICAL,
    TAPS,
    TASKS_PER_THREAD,
    Arrangement,
    FirstStage,
    Form,
    Lookup,
    check,
    fill_of,
    first_stage,
    given_of,
    image_of,
    pixels_of,
    result_lead,
    sampling_nanoseconds,
    walked_size,
)
from xkern.cpu.remap.positions import AFFINE, INTERLEAVED, PROJECTIVE
from xkern.cpu.remap.sample import FEW_LANES, Block
from xkern.cpu.remap.slopes import MapJob, Slopes
from xkern.cpu.remap.tiles import CACHE_LINE, GROUP, cut, is_one_row
from xkern.cpu.runtime.bound_driver import BoundDriver, Driver
from xkern.cpu.runtime.driver import Array, must_stop, reserve, routine, run_kernel, threads_for
from xkern.cpu.simd.memory import Pointer
from xkern.formulas.value import Value, clamp, minimum, quotient, rarely, where
from xkern.plans.backend import Steps
from xkern.plans.remap_operations import PARTIAL_SUMS, Plan, Positions

# Pixels in a tile. For one plane, the table and the partial sums stay in the L1 cache; many stream better in long runs.
_SHORT_TILE, _LONG_TILE = 256, 4096
# Rough costs, which only decide how many threads pay: of a slope beside a sample, and of a matrix's term in ns.
_SLOPE_FACTOR, _TERM_NANOSECONDS = 1.5, 0.3
_KERNEL, _ADD, _WRITE, _TOTALS, _TRANSPOSER = range(TAPS + 1, TAPS + 6)  # the first number of a routine's key


class SlopeConstants(NamedTuple):
    lookup: Lookup
    gradient: Form
    real_size: int


@traced
def _transposes(src: Any, upstream: Any) -> Value:
    """Tells whether `grad_out` is interleaved tile by tile, as for a channels-last source and a planar result."""
    return upstream.is_planar & src.has_runs & (src.run > FEW_LANES) & (src.run == src.lanes)


def _slopes(context: Pointer, constants: Any, arrays: Any, fill: Any) -> Any:
    (src, upstream, given, index, out), lookup = arrays, constants.lookup
    strides, by_pixel = (src.at.x, src.at.y, src.at.z), src.run > FEW_LANES
    lanes = where(src.has_runs, src.run, 0)
    locator, wide, group_bytes = first_stage(context, lookup, src, upstream, given, index, strides, lanes, by_pixel)
    partials, partial_bytes = minimum(src.lanes, PARTIAL_SUMS), lookup.rank * GROUP * constants.real_size
    known, transposes = minimum(src.run, FEW_LANES + 1), _transposes(src, upstream)
    return Slopes(
        locator,
        src.at,
        upstream.at,
        fill=fill[0],
        fill_step=fill[1],
        channels=lookup.channels,
        blocks=ceil_div(lookup.channels, src.run),
        sharing=quotient(upstream.images, given.number),  # type: ignore[arg-type]
        block=Block._make([src.run, strides, wide.like(0), result_lead(locator, upstream, given)]),
        add=routine(context, wide.like(_ADD), known, wide, src.has_runs),
        total=routine(context, wide.like(_WRITE), known, wide, out.kind),
        partials=partials,  # type: ignore[arg-type]
        table_bytes=group_bytes,
        sums_bytes=PARTIAL_SUMS * partial_bytes,
        used_bytes=partials * partial_bytes,
        transposer=rarely(transposes, lambda: routine(context, wide.like(_TRANSPOSER)), wide.like(0)),  # type: ignore[arg-type]
        pixel_bytes=where(transposes, src.run * src.itemsize, 0),  # type: ignore[arg-type]
        stage=wide.like(0),  # which follows all else
    )


@traced
def _for_map(context: Pointer, constants: Any, arrays: Any, fill: Any) -> None:
    (_, upstream, given, _, out), found = arrays, _slopes(context, constants, arrays, fill)
    nanoseconds = _SLOPE_FACTOR * sampling_nanoseconds(constants.lookup, upstream, given)
    threads = threads_for(context, nanoseconds)
    most = where((found.sharing * found.blocks > 1) & (found.transposer == 0), threads.like(_LONG_TILE), _SHORT_TILE)
    even = quotient(given.number * pixels_of(upstream.size), TASKS_PER_THREAD * threads)
    most = where(threads > 1, clamp(even, GROUP, most), most)
    walk = cut(walked_size(constants.lookup, upstream, given, is_one_row(out.entries, upstream.size)), most, most)
    found = found._replace(stage=walk.groups * (found.table_bytes + found.sums_bytes))
    kernel, scratch = routine(context, most.like(_KERNEL)), found.stage + walk.rows * walk.columns * found.pixel_bytes
    run_kernel(context, kernel, given.number * walk.tiles, nanoseconds, scratch, MapJob(found, walk, out.entries))


@traced
def _for_matrices(context: Pointer, constants: Any, arrays: Any, fill: Any) -> None:
    (_, upstream, given, _, out), found, lookup = arrays, _slopes(context, constants, arrays, fill), constants.lookup
    per_matrix = where(given.kind == PROJECTIVE, lookup.rank + 1, lookup.rank) * (lookup.rank + 1)
    entries, pixels = given.number * per_matrix, pixels_of(upstream.size)
    number, slopes_start = ceil_div(pixels, SPAN), SPAN // GROUP * (found.table_bytes + found.sums_bytes)
    terms_start = round_up(slopes_start + lookup.rank * PITCH * constants.real_size, CACHE_LINE)
    sums = reserve(context, entries * (number + SPARE) * float64.itemsize).address()
    spans = Spans._make([*upstream.size[:2], pixels, number, lookup.pixel_samples, sums, slopes_start, terms_start])
    nanoseconds = _SLOPE_FACTOR * sampling_nanoseconds(lookup, upstream, given)
    nanoseconds += _TERM_NANOSECONDS * (entries * pixels * lookup.pixel_samples).astype(float64)
    kernel, adder = (routine(context, number.like(code)) for code in (_KERNEL, _TOTALS))
    found = found._replace(stage=terms_start + per_matrix * PITCH * float64.itemsize)
    scratch = found.stage + minimum(pixels, SPAN) * found.pixel_bytes
    run_kernel(context, kernel, given.number * number, nanoseconds, scratch, SpanJob(found, spans))
    nanoseconds = _TERM_NANOSECONDS * (entries * number).astype(float64)
    run_kernel(context, adder, entries, nanoseconds, number.like(0), TotalJob(spans, out.entries))


@Driver
def _differentiate(is_warp: bool) -> Source:
    run = _for_matrices if is_warp else _for_map

    def drive(
        context: Pointer,
        constants: SlopeConstants,
        for_x: Array,
        image: Array,
        grad_out: Array,
        x: Array,
        y: Array,
        z: Array,
        index: Array,
        fill: Array,
        for_y: Array,
        for_z: Array,
    ) -> None:
        arrays = constants.lookup.arrays
        src, upstream = (
            image_of(image, arrays.source_axes, arrays.is_direct),
            image_of(grad_out, arrays.result_axes, arrays.is_direct),
        )
        given, out = (
            given_of(arrays.positions, upstream, x, y, z),
            given_of(constants.gradient, upstream, for_x, for_y, for_z),
        )
        go_together = (src.has_runs & upstream.is_packed & (src.run == upstream.run)) | _transposes(src, upstream)
        if upstream.is_planar and not go_together and src.run <= FEW_LANES:
            regroups = False  # each channel is then a plane with gaps
            src = image_of(image, arrays.source_axes, regroups)
            go_together = src.run == 1
        check(context, constants.lookup, src, upstream, given, index, out.fits & go_together)
        fills = fill_of(context, fill, src)
        if not must_stop(context):
            run(context, constants, (src, upstream, given, index, out), fills)

    return source(drive)


def bind(plan: Plan, arrays: Arrangement, types: tuple[DType, DType, DType], gradient: Form) -> BoundDriver:
    """Binds the driver to the `types` of the source, the positions and their gradient.

    It takes the gradient, the source, `grad_out`, three arrays of positions, the index, the fill, and the gradient's
    other two arrays.
    """
    (data, entry, dtype), kind = types, arrays.positions.kind
    real, is_warp = dtypes.arithmetic(data), kind >= AFFINE
    first = FirstStage(plan, arrays, entry, real, data, sloped=True)

    def routines(code: int, number: int, wide: int, detail: int) -> Routine:
        """The `detail` is whether the source is packed, or the kind of the gradient."""
        form, by_pixel = first.forms[wide], number > FEW_LANES
        if code == TAPS:
            return first.routine(number, wide)
        if code == _ADD:
            if by_pixel:
                return slopes.slope_many(form, data, plan.skips_idle)
            return slopes.slope_few(form, data, number, plan.skips_idle, bool(detail))
        if code == _WRITE:
            return slopes.totals_writer(
                form, plan.placing.coordinates, real if is_warp else dtype, detail == INTERLEAVED, by_pixel
            )
        if code == _TRANSPOSER:
            return transposer(data, data)
        if code == _TOTALS:
            return matrix_sums.totals(kind, plan.rank, dtype)
        return matrix_sums.span_sums(kind, plan.rank, entry, real) if is_warp else slopes.map_gradient()

    return BoundDriver(_differentiate, (is_warp,), SlopeConstants(first.lookup, gradient, real.itemsize), routines)


def backward_positions(plan: Plan, src: View, given: Positions, upstream: View, out: Positions) -> Steps:
    (form, parts), (gradient, (for_x, *others)) = (planning.position_arrays(plan, each) for each in (given, out))
    arrays = Arrangement(CANONICAL, CANONICAL, form, False)
    found = bind(plan, arrays, (src.dtype, parts[0].dtype, for_x.dtype), gradient)
    fill = planning.fill_array(plan, src, dtypes.arithmetic(src.dtype))
    yield found.launch(for_x, src, upstream, *parts, given.index, fill, *others)
