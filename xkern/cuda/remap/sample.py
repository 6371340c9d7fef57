"""Remap and its map gradient."""

from collections.abc import Callable
from typing import Any

from xkern.core import dtypes
from xkern.core.dtypes import DType, float32, int32
from xkern.core.layouts import Axes
from xkern.core.view import View
from xkern.cuda.jit.emit import Callback, Formula, rolled
from xkern.cuda.jit.program import Definitions
from xkern.cuda.remap import grid
from xkern.cuda.remap.arguments import (
    Channels,
    SampleArguments,
    SlopeArguments,
    Target,
)
from xkern.cuda.remap.grid import BLOCK, Lookup, Split
from xkern.cuda.runtime import launch
from xkern.cuda.runtime.tuning import tuned
from xkern.formulas import remap as formulas
from xkern.formulas.convert import convert, convert_ties_away
from xkern.formulas.filters import FILTERS
from xkern.formulas.remap import CONSTANT
from xkern.formulas.value import Value
from xkern.plans.backend import Steps
from xkern.plans.remap_operations import PARTIAL_SUMS, Map, Plan, fill_table


def _widen(x: Value, real: DType) -> Value:
    """A GPU converts integers at an eighth of the rate of additions, so small ones are put into a float's low bits."""
    if dtypes.is_float(x.dtype) or x.dtype.itemsize > 2:
        return convert(x, real)
    return (x.astype(int32) + 0x4B400000).view(float32) - 1.5 * 2**23


def _blending(lookup: Lookup, dtype: DType, width: int, fills: bool, sloped: bool) -> Definitions:
    filter = FILTERS[lookup.interpolation]

    def blend(read: Callable[..., list[Value]], fractions: list[Value]) -> list[Value]:
        def read_row(outer: tuple[Any, ...]) -> list[Value]:
            return [lane for tap in range(filter.support) for lane in read(tap, *outer)]

        return formulas.blend(filter, read_row, fractions, width, sloped, rolled, looped_from=2)

    return {
        **lookup.definitions(),
        "Data": dtype,
        "WIDTH": width,
        "FILLS": fills,
        "blend": Formula(blend, Callback(lookup.real, width), (lookup.real, lookup.rank)),
        "widen": Formula(lambda x: _widen(x, lookup.real), dtype),
    }


@launch.kernel("remap_sample", SampleArguments)
def _sample(lookup: Lookup, dtype: DType, width: int, fills: bool, unrolled: int) -> Definitions:
    return {
        **_blending(lookup, dtype, width, fills, sloped=False),
        "narrow": Formula(lambda x: convert_ties_away(x, dtype), lookup.real),
        "UNROLLED_STEPS": unrolled,
    }


@launch.kernel("remap_slopes", SlopeArguments)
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


def forward(plan: Plan, src: View, given: Map, out: View) -> Steps:
    sizes, real = Axes(*src.shape), dtypes.arithmetic(src.dtype)
    if plan.interpolation == "nearest":
        src, out = (image.retype(dtypes.unsigned(image.dtype.itemsize)) for image in (src, out))
    fill, fill_stride = fill_table(plan.fill, src.dtype, sizes.block, sizes.lane)
    lookup = grid.lookup_for(plan, given, real, src, out)
    split = grid.split_of(given, 16 if plan.taps <= 8 else 4, src, out)
    threads = given.pixels * split.slots * split.outer
    steps = max(1, min(tuned("remap.most_steps"), split.steps * threads // tuned("remap.enough_threads")))
    blocks, tiles = grid.tiles(split, given.pixels, plan.output_size[0], steps)
    geometry = grid.geometry(plan, given, _source_strides(src))
    strides = split.strides(*out.strides[:2]), split.strides(*src.strides[:2]), split.strides(0, fill_stride)
    # Unrolling puts enough loads in flight. For a few steps it would only cost registers, and so threads.
    unrolled = max(1, min(4, 16 // (plan.taps * min(split.width, 2)))) if steps >= 4 else 1
    kernel = _sample(lookup, src.dtype, split.width, plan.border == CONSTANT and plan.taps > 1, unrolled)
    yield kernel.launch(blocks, BLOCK, SampleArguments(out, src, fill, geometry, tiles, grid.lines(out), *strides))


def backward_map(plan: Plan, src: View, given: Map, upstream: View, out: Map) -> Steps:
    sizes = Axes(*src.shape)
    fill, fill_stride = fill_table(plan.fill, src.dtype, sizes.block, sizes.lane)
    lookup = grid.lookup_for(plan, given, dtypes.arithmetic(src.dtype), src, upstream, *out.parts)
    width = grid.pack_width(PARTIAL_SUMS if plan.taps <= 8 else 4, src, upstream)
    slots = PARTIAL_SUMS // width if sizes.lane > 4 else 1
    blocks, tiles = grid.tiles(Split("lanes", width, slots, slots, given.images), given.pixels, plan.output_size[0], 1)
    channels = Channels(
        plan.channels,
        sizes.n // given.images,
        (sizes.lane - 1).bit_length(),
        src.strides[0],
        src.strides[1],
        upstream.strides[0],
        upstream.strides[1],
        fill_stride,
    )
    geometry = grid.geometry(plan, given, _source_strides(src))
    kernel = _slopes(lookup, src.dtype, width, plan.border == CONSTANT, slots, out.dtype, grid.form_of(out))
    arrays = Target(*grid.parts_of(out, plan.rank)), src, upstream, fill
    yield kernel.launch(blocks, BLOCK, SlopeArguments(*arrays, geometry, tiles, grid.lines(upstream), channels))
