"""Remap and its map gradient."""

import functools

from xkern.core import dtypes
from xkern.core.dtypes import DType, float32, int32
from xkern.core.layouts import Axes
from xkern.core.view import View
from xkern.cuda import launch, remap_grid
from xkern.cuda.emit import Formula
from xkern.cuda.program import Definitions
from xkern.cuda.remap_gather import backward_data
from xkern.cuda.remap_grid import BLOCK, Lookup, Walk
from xkern.formulas import remap as formulas
from xkern.formulas.convert import convert, convert_ties_away
from xkern.formulas.remap import CONSTANT
from xkern.formulas.value import Value
from xkern.ops.remap_plan import PARTIAL_SUMS, Map, Plan, fill_table

__all__ = ["backward_data", "backward_map", "forward"]

# A thread takes all that shares its taps, up to this many packs, once there are enough threads to fill a large GPU.
_MOST_STEPS = 32
ENOUGH_THREADS = 1 << 20


def _widen(x: Value, real: DType) -> Value:
    """A GPU converts integers at an eighth of the rate of additions, so small ones are put into a float's low bits."""
    if dtypes.is_float(x.dtype) or x.dtype.itemsize > 2:
        return convert(x, real)
    return (x.astype(int32) + 0x4B400000).view(float32) - 1.5 * 2**23


def _blending(lookup: Lookup, dtype: DType, width: int, fills: bool, sloped: bool) -> Definitions:
    slopes = formulas.slopes if sloped else formulas.weights  # the name must exist, used or not
    return {
        **lookup.definitions(),
        "Data": dtype,
        "WIDTH": width,
        "FILLS": fills,
        "SLOPED": sloped,
        "slopes": Formula(functools.partial(slopes, lookup.interpolation), lookup.real),
        "widen": Formula(lambda x: _widen(x, lookup.real), dtype),
    }


@launch.kernel("remap_sample")
def _sample(lookup: Lookup, dtype: DType, width: int, fills: bool, unrolled: int) -> Definitions:
    return {
        **_blending(lookup, dtype, width, fills, sloped=False),
        "narrow": Formula(lambda x: convert_ties_away(x, dtype), lookup.real),
        "UNROLLED_STEPS": unrolled,
    }


@launch.kernel("remap_slopes")
def _slopes(lookup: Lookup, dtype: DType, width: int, fills: bool, slots: int, result: DType, form: int) -> Definitions:
    scale = Formula(lambda n: formulas.pixels_per_unit(lookup.coordinates, n.astype(lookup.real)), lookup.index_type)
    return {
        **_blending(lookup, dtype, width, fills, sloped=True),
        "Result": result,
        "OUT_FORM": form,
        "SLOTS": slots,
        "PARTIAL_SUMS": PARTIAL_SUMS,
        "pixels_per_unit": scale,
    }


def _source_strides(src: View) -> tuple[int, int, int]:
    return src.shape[5], src.strides[3], src.strides[2]


def forward(plan: Plan, src: View, given: Map, out: View) -> None:
    sizes, real = Axes(*src.shape), dtypes.arithmetic(src.dtype)
    if plan.interpolation == "nearest":
        src, out = (image.retype(dtypes.unsigned(image.dtype.itemsize)) for image in (src, out))
    fill, fill_stride = fill_table(plan.fill, src.dtype, sizes.block, sizes.lane)
    lookup = remap_grid.lookup_for(plan, given, real, src, out)
    walk = remap_grid.walk_of(given, 16 if plan.taps <= 8 else 4, src, out)
    threads = given.pixels * walk.slots * walk.outer
    steps = max(1, min(_MOST_STEPS, walk.steps * threads // ENOUGH_THREADS))
    blocks, grid = remap_grid.tiles(walk, given.pixels, plan.output_size[0], steps)
    geometry = remap_grid.geometry(plan, given, _source_strides(src))
    strides = walk.strides(*out.strides[:2]), walk.strides(*src.strides[:2]), walk.strides(0, fill_stride)
    # Unrolling puts enough loads in flight. For a few steps it would only cost registers, and so threads.
    unrolled = max(1, min(4, 16 // (plan.taps * min(walk.width, 2)))) if steps >= 4 else 1
    kernel = _sample(lookup, src.dtype, walk.width, plan.border == CONSTANT and plan.taps > 1, unrolled)
    kernel.run(blocks, BLOCK, out, src, fill, geometry, grid, remap_grid.lines(out), *strides)


def backward_map(plan: Plan, src: View, given: Map, upstream: View, out: Map) -> None:
    sizes = Axes(*src.shape)
    fill, fill_stride = fill_table(plan.fill, src.dtype, sizes.block, sizes.lane)
    lookup = remap_grid.lookup_for(plan, given, dtypes.arithmetic(src.dtype), src, upstream, *out.parts)
    width = remap_grid.pack_width(PARTIAL_SUMS if plan.taps <= 8 else 4, src, upstream)
    slots = PARTIAL_SUMS // width if sizes.lane > 4 else 1
    blocks, grid = remap_grid.tiles(
        Walk("lanes", width, slots, slots, given.images), given.pixels, plan.output_size[0], 1
    )
    channels = (
        plan.channels,
        sizes.n // given.images,
        (sizes.lane - 1).bit_length(),
        *src.strides[:2],
        *upstream.strides[:2],
        fill_stride,
    )
    geometry = remap_grid.geometry(plan, given, _source_strides(src))
    kernel = _slopes(lookup, src.dtype, width, plan.border == CONSTANT, slots, out.dtype, remap_grid.form_of(out))
    arrays = remap_grid.parts_of(out, plan.rank), src, upstream, fill
    kernel.run(blocks, BLOCK, *arrays, geometry, grid, remap_grid.lines(upstream), channels)
