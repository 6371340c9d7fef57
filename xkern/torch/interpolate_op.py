"""Resizing with torch's placement of samples."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from xkern import post
from xkern.core import dtypes, layouts
from xkern.core.arrays import Order
from xkern.core.checks import integers
from xkern.core.dtypes import DType, float32, float64, uint8
from xkern.core.view import dense_strides
from xkern.formulas.taps import Rule
from xkern.ops.apply import apply
from xkern.ops.binding import pinned
from xkern.ops.output import Output
from xkern.ops.primitive import Inputs, Numbers, Result, Shape, Types
from xkern.ops.replay import replayed
from xkern.ops.resizing import ResizeByRule, Resizing, RuleNumbers, RuleOptions, Sizes
from xkern.plans.post import PostOps
from xkern.rules.operators import Arrays
from xkern.torch import interpolate_rules
from xkern.torch.operators import TorchOperator
from xkern.torch.promises import in_order

_SMALL_SIDES = 128  # torch has a kernel of its own for a result whose two sides add up to no more
_PARAMETERS = "Tensor input, SymInt[] size, float[]? scale_factor, str mode, bool align_corners, bool antialias"


class Options(NamedTuple):
    mode: str
    align_corners: bool
    antialias: bool
    transposed: bool = False


_MODES = ("nearest", "nearest-exact", "area", "linear", "bilinear", "trilinear", "bicubic", "lanczos")
# All that there are, by their fields.
OPTIONS = {each: pinned(Options._make(each)) for each in itertools.product(_MODES, *[(False, True)] * 3)}


class InterpolateNumbers(NamedTuple):
    size: Shape
    scale_factor: tuple[float, ...] | None


def _rule(dtype: DType, options: Options) -> Rule:
    is_wide = dtype == float64 or (dtype == uint8 and not options.mode.startswith("nearest"))
    return interpolate_rules.rule(
        options.mode, options.align_corners, options.antialias, float64 if is_wide else float32
    )


def _order_for(shape: Sequence[int], strides: Sequence[int], mode: str) -> Order:
    """Returns the memory order of torch's result: channels-last if the input's strides grow as in that format."""
    rank, spanned = len(shape), 0
    if rank not in ((3, 4) if mode == "area" else (4, 5)) or strides[1] == 0:
        return None
    for axis in (1, *range(rank - 1, 1, -1), 0):
        if strides[axis] < spanned or (axis == 0 and spanned == strides[1]):
            return None
        spanned = strides[axis] * shape[axis]
    return (0, *range(2, rank), 1)


class Interpolate(Resizing[Options]):
    name = "interpolate"
    inputs = ("input",)
    options_type = Options
    numbers_type = InterpolateNumbers

    def __init__(self, options: Options, types: Types) -> None:
        dtype, shape, *_ = types.arrays[0]
        layout, rule = layouts.resolve(None, "input", shape, min(max(len(shape) - 2, 1), 3)), _rule(dtype, options)
        output = Output(dtype, layout, rule.picks and not options.transposed, None, layout.name)
        super().__init__(dtype, layout, (rule,) * len(layout.spatial), output, options.transposed)
        self._may_be_small, self._mode = rule.picks and len(self.rules) == 2, options.mode

    def measure(self, inputs: Inputs, numbers: Numbers) -> tuple[Sequence[Result], Sizes]:
        size, factors, is_small = integers("size", numbers[0], len(self.rules), 0), numbers[1], False
        if self._may_be_small:
            sides = sum(inputs[0].shape[2:] if self._transposed else size)
            is_small = type(sides) is int and sides <= _SMALL_SIDES  # symbolic sizes are not compared
        if factors is None or (factors == (0.5, 0.5) and self._are_halves(inputs[0].shape[2:], size)):
            rule_numbers: RuleNumbers | None = ((0, True), (0, True)) if is_small else None
        elif len(factors) == len(size):
            rule_numbers = tuple([(factor, is_small) for factor in factors])
        else:
            raise ValueError(f"scale_factor must have {len(size)} entries, got {factors}")
        ((shape, dtype, _),), sizes = self.sized(inputs, size, rule_numbers)
        return [(shape, dtype, _order_for(inputs[0].shape, inputs[0].strides, self._mode))], sizes

    def _are_halves(self, given: Shape, size: Shape) -> bool:
        """Such factors follow from the sizes, and only a call without any can take the shortcut for halving."""
        sides, halves = (size, given) if self._transposed else (given, size)
        return all([type(a) is type(b) is int and a == 2 * b for a, b in zip(sides, halves, strict=True)])

    @classmethod
    def transpose(cls, options: Options, shape: Shape, dtype: object, numbers: Numbers) -> tuple[Options, Numbers]:
        mode, align_corners, antialias, transposed = options
        return OPTIONS[mode, align_corners, antialias, not transposed], ((*shape,)[2:], numbers[1])


class _Resize(TorchOperator[Options]):
    released = f"{_PARAMETERS}, bool transposed"

    @replayed
    def run(self, options: Options, arrays: Arrays, numbers: Numbers) -> Tensor:
        x, (size, factors) = arrays[0], numbers
        if factors is None and x.shape[2:] == tuple(size) and x.numel():  # as the finest scale of a decoder is
            return x.new_empty_strided(x.shape, dense_strides(x.shape, self.order(options, arrays))).copy_(x)
        return self._resize(options, arrays, numbers)

    def _resize(self, options: Options, arrays: Arrays, numbers: Numbers) -> Tensor:
        return apply(Interpolate, options, arrays, numbers)

    def order(self, options: Options, arrays: Arrays) -> Order:
        return _order_for(arrays[0].shape, arrays[0].stride(), options.mode)


class _OnePass(ResizeByRule):
    name = "interpolate"


class _ResizeLevels(_Resize):
    """Resizes uint8 by a filter that overshoots. torch resizes the rows first, and clips them before it goes on."""

    released = _PARAMETERS
    omitted = ("transposed",)
    _CLIP = PostOps([post.eltwise("clip", 0, 255)])

    def _resize(self, options: Options, arrays: Arrays, numbers: Numbers) -> Tensor:
        (x,), (size, factors) = arrays, numbers
        rule = _rule(dtypes.parse("the dtype of input", x.dtype), options)
        # An axis that keeps its length is left alone, whatever its factor.
        axes = zip(x.shape[2:], size, factors or (0, 0), strict=True)
        down, across = (0 if length == resized else factor for length, resized, factor in axes)
        first = RuleOptions(rule, "NCHW", float32, self._CLIP)
        rows = apply(_OnePass, first, (x,), ((x.shape[2], size[1]), ((0,), (across,))))
        result = apply(_OnePass, RuleOptions(rule, "NCHW", uint8), (rows,), (size, ((down,), (0,))))
        order = self.order(options, arrays)
        return in_order(result, order).as_strided(result.shape, dense_strides(result.shape, order))


resize, resize_levels = _Resize(Interpolate), _ResizeLevels(Interpolate, "interpolate_levels")


def operator_for(mode: str, dtype: torch.dtype) -> _Resize:
    return resize_levels if dtype is torch.uint8 and mode in ("bicubic", "lanczos") else resize
