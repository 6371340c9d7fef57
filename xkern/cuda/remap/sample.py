"""The forward pass of remap and warp."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xkern.core import dtypes
from xkern.core.dtypes import DType, bool_, float32, int32, uint8
from xkern.core.integers import round_up
from xkern.core.view import View
from xkern.cuda.jit.emit import Formula
from xkern.cuda.jit.program import Definitions
from xkern.cuda.remap import blend, grid, positions
from xkern.cuda.remap.arguments import Ending, SampleArguments
from xkern.cuda.remap.grid import BLOCK
from xkern.cuda.remap.positions import Lookup
from xkern.cuda.runtime import launch
from xkern.cuda.runtime.post import Post, PostOps
from xkern.cuda.runtime.tuning import tuned
from xkern.formulas import masking
from xkern.formulas import remap as formulas
from xkern.formulas.convert import convert, convert_ties_away
from xkern.formulas.value import Value, where
from xkern.plans.backend import Steps
from xkern.plans.masking import Masking
from xkern.plans.remap_operations import Finish, Plan, Positions

_UNMASKED, _BY_PRESENCE, _BY_ALPHA = range(3)
_FLOAT_WITH_UNIT_BITS = 0x4B400000  # 1.5·2²³, whose last bit is worth 1


class _Divided(NamedTuple):
    values: Sequence[Value]
    missing: Sequence[Value]


class _Fields(NamedTuple):
    """What is blended for a pack of `width` channels, and how their values come from that."""

    source: DType
    work: DType
    width: int
    masking: int
    sampled: bool

    @property
    def number(self) -> int:
        return {_UNMASKED: self.width, _BY_PRESENCE: 2 * self.width, _BY_ALPHA: self.width + 1}[self.masking]

    def _widen(self, x: Value) -> Value:
        """A GPU converts integers at a fraction of the rate of additions, so small ones go into a float's low bits."""
        if dtypes.is_float(x.dtype) or x.dtype.itemsize > 2 or self.work != float32:
            return convert(x, self.work)
        return (x.astype(int32) + _FLOAT_WITH_UNIT_BITS).view(float32) - 1.5 * 2**23

    def weigh(self, pack: list[Value], alpha: Value, nodata: Value) -> list[Value]:
        if self.masking == _BY_PRESENCE:
            terms, weights = zip(*[masking.weighed_by_presence(x, nodata, self.work) for x in pack], strict=True)
            return [*terms, *weights]
        if self.masking == _BY_ALPHA:
            terms, weights = zip(*[masking.weighed_by_alpha(x, alpha, self.work) for x in pack], strict=True)
            return [*terms, weights[0]]
        return [self._widen(x) for x in pack]

    def divide(self, sums: list[Value], samples: Value, least: Value, to_alpha: Value) -> _Divided:
        """The alpha channel is number `to_alpha` of the pack."""
        means = [total / samples for total in sums] if self.sampled else sums
        totals, last = means[: self.width], means[-1]
        if self.masking == _BY_PRESENCE:
            pairs = zip(totals, means[self.width :], strict=True)
            return _Divided(*zip(*[masking.mean_of_present(*pair, least) for pair in pairs], strict=True))
        if self.masking == _BY_ALPHA:
            totals = [where(to_alpha == i, last, masking.straight_colour(x, last)) for i, x in enumerate(totals)]
        return _Divided(totals, [last.target.constant(False, bool_)] * self.width)


class _Moves(NamedTuple):
    """How a thread goes about its pixels: see remap_sample.cu."""

    source_moved: int
    out_moved: int
    words: bool
    alone: bool
    one_pack: bool
    one_step: bool
    unrolled_steps: int


@launch.kernel("remap_sample", SampleArguments)
def _sample(
    lookup: Lookup, fields: _Fields, moves: _Moves, post: PostOps, varying: tuple[bool, ...], out: DType, *flags: bool
) -> Definitions:
    fills, swapped, votes = flags
    source, work, real = fields.source, fields.work, lookup.real
    skips_idle = lookup.skips_idle and dtypes.is_float(source)  # integers are finite, though their fill may not be
    return {
        **lookup.definitions(),
        **post.definitions(),
        **{name.upper(): choice for name, choice in moves._asdict().items()},
        "Data": source,
        "Out": out,
        "WIDTH": fields.width,
        "FIELDS": fields.number,
        "FILLS": fills,
        "RESTORES_FILL": fields.masking != _BY_ALPHA,
        "ALPHA_APART": fields.masking == _BY_ALPHA and not moves.one_pack,
        "in_native_order": Formula(formulas.byte_swapped if swapped else lambda x: x, source),
        "weigh": Formula(fields.weigh, (source, fields.width), source, source),
        "weigh_fill": Formula(fields.weigh, (work, fields.width), work, source),
        "blend": blend.blend(lookup, work, fields.number, skips_idle, votes=votes),
        "blend_with_fill": blend.blend(lookup, work, fields.number, lookup.skips_idle, votes=votes),
        "divide": Formula(fields.divide, (work, fields.number), real, real, lookup.index_type),
        "varies_by_pixel": Formula(lambda unused: [unused.like(int(each)) for each in varying or (False,)], int32),
        "narrow": Formula(lambda x: x if work == out else convert_ties_away(x, out), work),
        "byte_of": Formula(lambda x: x.view(dtypes.unsigned(out.itemsize)).astype(uint8), out),
    }


def _writes_words(plan: Plan, out: View) -> bool:
    """Tells whether whole warps write RGB bytes without gaps."""
    lines = grid.lines(out)
    is_rgb = out.dtype.itemsize == 1 and lines.lanes == plan.channels == 3 and lines.length == plan.output_pixels
    is_aligned = launch.is_aligned(out, 4) and (out.shape[0] == 1 or out.strides[0] % 4 == 0)
    return is_rgb and is_aligned and plan.output_pixels % BLOCK[0] == 0


def _ending(plan: Plan, finish: Finish, src: View, out: View) -> Ending:
    rule = finish.masking or Masking(alpha=False)

    def element(given: bytes, array: View) -> np.generic:
        return np.frombuffer(given or bytes(array.dtype.itemsize), array.dtype).flat[0]

    return Ending(
        source_nodata=element(rule.source_nodata, src),
        result_nodata=element(rule.result_nodata, out),
        least=rule.least(finish.work),
        last_channel=plan.channels - 1,
        lanes=out.shape[5],
    )


def forward(plan: Plan, src: View, given: Positions, out: View, finish: Finish) -> Steps:
    real = work = finish.work
    if finish.copies:
        work = finish.held(src.dtype) if plan.votes else dtypes.unsigned(out.dtype.itemsize)
        src, out = src.retype(work), out.retype(work)
    rule = finish.masking
    arrays = [each for step in finish.steps for each in step.operands]
    extents = [sum(abs(size * stride) for size, stride in zip(x.shape, x.strides, strict=True)) for x in arrays]
    lookup = positions.lookup_for(plan, given, real, src, out, *extents)

    # With several samples, each step finds its taps anew, so packs are wide even where their channels lie apart.
    most = grid.FEW_CHANNELS if plan.taps > 8 or rule or finish.steps or plan.votes else 8 if lookup.sampled else 16
    width = grid.pack_width(plan.channels, most, src, out, strided=lookup.sampled)
    split = grid.split_of(plan.channels, width, grid.LINE_BYTES, given.images < out.shape[0], out, src)
    spare_threads = plan.output_pixels * split.slots * split.outer * split.steps // tuned("remap.enough_threads")
    steps = max(1, min(tuned("remap.most_steps"), split.steps, spare_threads))
    one_pack = width == plan.channels
    turns = tuned("remap.turns") if one_pack and split.steps == 1 and spare_threads else 1
    blocks, tiles = grid.tiles(split, plan.output_pixels, plan.output_size[0], steps, turns)

    fields = _Fields(
        src.dtype, work, width, (_BY_ALPHA if rule.alpha else _BY_PRESENCE) if rule else _UNMASKED, lookup.sampled
    )
    words = _writes_words(plan, out) and not arrays
    # Unrolling puts enough loads in flight. For a few steps it would only cost registers, and so threads.
    is_long = steps >= 4 and not (words or lookup.sampled or finish.steps or plan.votes)
    unrolled = max(1, min(4, tuned("remap.loads_in_flight") // (plan.taps * min(width, 2)))) if is_long else 1
    moves = _Moves(
        grid.moved(width, src), grid.moved(width, out), words, grid.is_alone(tiles), one_pack, steps == 1, unrolled
    )
    varying = tuple([any(each.strides[2:5]) for each in arrays])
    fills = plan.border == formulas.CONSTANT and plan.taps > 1
    post = PostOps.of(finish.steps, work)
    kernel = _sample(lookup, fields, moves, post, varying, out.dtype, fills, finish.swapped, plan.votes)
    arguments = SampleArguments(
        out=out,
        src=src,
        fill=blend.fills(plan, work, round_up(plan.channels, width)),
        geometry=positions.geometry(plan, given, src),
        grid=tiles,
        lines=grid.lines(out),
        in_out=split.addressing(out),
        in_src=split.addressing(src),
        ending=_ending(plan, finish, src, out),
        post=Post.of(finish.steps, finish.operands),
    )
    yield kernel.launch(blocks, BLOCK, arguments)
