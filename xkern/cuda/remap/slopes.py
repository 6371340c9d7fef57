"""The gradient for a map or a matrix."""

from typing import NamedTuple

from xkern.core import dtypes
from xkern.core.arrays import temporary
from xkern.core.dtypes import DType, float64
from xkern.core.integers import ceil_div, round_up
from xkern.core.view import View
from xkern.cuda.jit.emit import Formula
from xkern.cuda.jit.program import Definitions
from xkern.cuda.remap import blend, grid, positions
from xkern.cuda.remap.arguments import SlopeArguments, Target, TotalArguments
from xkern.cuda.remap.grid import BLOCK, Split
from xkern.cuda.remap.positions import MATRICES, Lookup
from xkern.cuda.runtime import launch
from xkern.cuda.runtime.tuning import tuned
from xkern.formulas import remap, warp
from xkern.formulas.convert import convert
from xkern.formulas.positions import pixels_per_unit
from xkern.formulas.value import Value
from xkern.plans.backend import Steps
from xkern.plans.remap_operations import PARTIAL_SUMS, Map, Plan, Positions

_TOTAL_THREADS = 256
_PACK_BUDGET = 256  # a pack's channels times the bytes of a sample's weights, beyond which registers run out


class _Channels(NamedTuple):
    """How they are shared out: see remap_slopes.cu."""

    width: int
    moved: int
    slots: int
    partial_sums: int
    few: bool


@launch.kernel("remap_slopes", SlopeArguments)
def _slopes(lookup: Lookup, dtype: DType, channels: _Channels, fills: bool, result: DType, form: int) -> Definitions:
    def add_terms(sums: list[Value], entries: list[Value], place: list[Value], *more: list[Value]) -> list[Value]:
        if lookup.form < MATRICES:
            return sums
        offsets, slopes = more
        return warp.add_matrix_terms(sums, lookup.matrix(entries), lookup.point(place, offsets), slopes)

    real = lookup.real
    is_light = (
        lookup.is_light and channels.slots == 1 and channels.width < grid.FEW_CHANNELS and (channels.few or not fills)
    )
    return {
        **lookup.definitions(),
        **{name.upper(): choice for name, choice in channels._asdict().items()},
        "Data": dtype,
        "Result": result,
        "ALONE": channels.slots == 1,
        "FIELDS": channels.width,
        "FILLS": fills,
        "OUT_FORM": form,
        "LEAST_BLOCKS": tuned("remap.slope_blocks") if is_light else 1,
        "widen": Formula(lambda x: convert(x, real), dtype),
        "blend": blend.blend(lookup, real, channels.width, lookup.skips_idle, sloped=True),
        "pixels_per_unit": Formula(
            lambda n: pixels_per_unit(lookup.placing.coordinates, n.astype(real)), lookup.index_type
        ),
        "add_matrix_terms": Formula(add_terms, (float64, lookup.entries), *lookup.locators, (real, lookup.rank)),
    }


@launch.kernel("remap_total", TotalArguments)
def _total(result: DType, index: DType) -> Definitions:
    return {"Result": result, "Index": index, "ITEMS": tuned("remap.total_items")}


def _add_up(terms: View, out: View, divisor: int) -> Steps:
    """Each row of `terms`, pairwise."""
    rows, count = terms.shape
    groups = ceil_div(count, _TOTAL_THREADS * tuned("remap.total_items"))
    sums = out if groups == 1 else temporary((rows, groups), float64, out.place)
    arguments = TotalArguments(sums, terms, count, groups, divisor if groups == 1 else 1)
    yield _total(sums.dtype, launch.index_type(terms)).launch(rows * groups, _TOTAL_THREADS, arguments)
    if groups > 1:
        yield from _add_up(sums, out, divisor)


def _channels(plan: Plan, src: View, upstream: View) -> _Channels:
    support = plan.placing.support
    weight_bytes = plan.rank * support * dtypes.arithmetic(src.dtype).itemsize
    most = PARTIAL_SUMS if support == 2 else max(n for n in (1, 2, 4) if n * weight_bytes <= _PACK_BUDGET)
    width, few = grid.pack_width(plan.channels, most, src, upstream), plan.channels <= grid.FEW_CHANNELS
    width = 1 if few and width < plan.channels else width
    moved = min(grid.moved(width, image) for image in (src, upstream))
    slots = PARTIAL_SUMS // width if src.shape[5] > 4 and not few else 1
    return _Channels(width, moved, slots, plan.channels if few else PARTIAL_SUMS, few)


def backward_map(plan: Plan, src: View, given: Positions, upstream: View, out: Positions) -> Steps:
    channels, pixels = _channels(plan, src, upstream), plan.output_pixels
    split = Split(channels.width, channels.slots, channels.slots, given.images, 0, 0)
    # A pairwise sum needs each block's pixels to be consecutive, as they are in a single row.
    blocks, tiles = grid.tiles(split, pixels, plan.output_size[0] if isinstance(out, Map) else pixels, 1)
    if isinstance(out, Map):
        written, target = out.parts, Target(*positions.parts_of(out, plan.rank))
    else:
        written = (temporary((out.entries.size, tiles.bands), float64, src.place),)
        target = Target(written, ())
    lookup = positions.lookup_for(plan, given, dtypes.arithmetic(src.dtype), src, upstream, *written)
    kernel = _slopes(
        lookup, src.dtype, channels, plan.border == remap.CONSTANT, written[0].dtype, positions.form_of(out)
    )
    arguments = SlopeArguments(
        out=target,
        src=src,
        upstream=upstream,
        fill=blend.fills(plan, lookup.real, round_up(plan.channels, channels.width)),
        geometry=positions.geometry(plan, given, src),
        grid=tiles,
        lines=grid.lines(upstream),
        in_src=grid.addressing(src),
        in_upstream=grid.addressing(upstream),
        images=upstream.shape[0] // given.images,
        channels=plan.channels,
    )
    yield kernel.launch(blocks, BLOCK, arguments)
    if not isinstance(out, Map):
        yield from _add_up(written[0], out.entries, plan.pixel_samples)
