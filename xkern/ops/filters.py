"""The separable filters, and their gradients."""

import abc
import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple, SupportsFloat, SupportsIndex, TypeAlias, get_args

import numpy as np

from xkern.core import checks
from xkern.core.checks import shown
from xkern.core.hints import ArrayLike, ArrayT, Border, Device, Integers, LayoutName, Plain, Reals
from xkern.formulas.taps import SLIDING, with_border
from xkern.ops.apply import apply, apply_or_replay
from xkern.ops.filtering import Kernels, sized_with
from xkern.ops.primitive import Inputs, Numbers, Result, Shape, Types
from xkern.ops.replay import replayed
from xkern.ops.resizing import Sizes
from xkern.ops.separable import Separable, fill_form, layout_for, spatial_rank
from xkern.plans import kernels, post
from xkern.plans.kernels import LEAST_SIGMA, MOST_TAPS, Kernel
from xkern.plans.post import NO_POST_OPS, PostOp
from xkern.plans.resample_boxes import Window, listed
from xkern.plans.resample_operations import Axis

Weights: TypeAlias = Sequence[ArrayLike | None]

_MOST_ORDER = 2


class Options(NamedTuple):
    border: str = "reflect"
    layout: str | None = None
    out_layout: str | None = None
    channels: SupportsIndex | None = None
    out_dtype: object = None
    post_ops: Sequence[PostOp] = NO_POST_OPS
    nodata: SupportsFloat | None = None
    min_valid: SupportsFloat = 0.5
    alpha: bool | None = None
    transposed: bool = False


class Filter(Separable[Options]):
    """A subclass makes the kernels from its numbers."""

    options_type = Options

    def __init__(self, options: Options, types: Types) -> None:
        assert isinstance(types.form, tuple)
        name, rank, *_ = types.form
        layout = layout_for(name, rank, options.layout, self.inputs[0], types.arrays[0])
        self._border = checks.choice("border", options.border, get_args(Border))
        self._bind(options, types, layout, (with_border(SLIDING, self._border),) * len(layout.spatial), [self.name])

    @abc.abstractmethod
    def _kernels(self, numbers: Numbers) -> Kernels:
        """Raises every error of the filter's own parameters."""

    def _measure(self, inputs: Inputs, numbers: Numbers) -> tuple[Sequence[Result], Sizes]:
        if (window := numbers[-1]) is not None:
            return self._sized_window(inputs, window.src_size, numbers)
        found, size = self._kernels(numbers), self.layout.spatial_size(inputs[0].shape)
        if self._transposed and self._border not in ("replicate", "reflect_101"):
            mirrored = [each and kernels.mirrored(each) for each in found]
            if self._border != "reflect" or mirrored == found:  # the border then acts alike on either side of the sum
                results, sizes = sized_with(self, inputs, size, mirrored)
                return results, sizes._replace(is_mirrored=True)
        return sized_with(self, inputs, size, found)

    def whole_axes(self, src_size: Shape, size: Shape, numbers: Numbers) -> tuple[Sequence[int], Sequence[Axis]]:
        pairs = zip(self._kernels(numbers), src_size, strict=True)
        return [0] * len(size), [kernels.axis_of(kernel, self._border, length, length) for kernel, length in pairs]


def _check_taps(name: str, taps: float, given: object) -> None:
    if taps > MOST_TAPS:
        raise ValueError(f"a kernel may have up to {MOST_TAPS} weights, and has more for {name} {shown(given)}")


class GaussianNumbers(NamedTuple):
    sigma: Reals
    order: Integers = 0
    truncate: SupportsFloat = 4.0
    border_value: Reals | None = None
    window: Window | None = None


class Gaussian(Filter):
    name = "gaussian"
    numbers_type = GaussianNumbers

    @classmethod
    def form(cls, inputs: Inputs, numbers: Numbers) -> Hashable:
        sigma, order, _, border_value, _ = numbers
        rank, order_rank = spatial_rank("sigma", sigma, is_real=True), spatial_rank("order", order)
        return "sigma", rank or order_rank, fill_form(border_value)

    def _kernels(self, numbers: Numbers) -> Kernels:
        (sigma, order, truncate, _, _), rank = numbers, len(self.rules)
        orders, reach = checks.integers("order", order, rank, 0), checks.real("truncate", truncate)
        if checks.is_sequence(sigma):
            sigmas = [checks.real("each entry of sigma", each) for each in sigma]
        else:
            sigmas = [checks.real("sigma", sigma)] * rank
        if min(sigmas) < 0 or reach < 0:
            name, given = ("truncate", truncate) if reach < 0 else ("sigma", sigma)
            raise ValueError(f"{name} must be at least 0, got {shown(given)}")
        if max(orders) > _MOST_ORDER:
            raise ValueError(f"order must be 0, 1 or 2, got {shown(order)}")
        if max(orders) and self._masking:
            name, advice = ("alpha", "; pass alpha=False") if self._masking.alpha else ("nodata", "")
            raise ValueError(f"a derivative is no mean, so {name} needs order 0, got {shown(order)}{advice}")
        _check_taps("sigma", 2 * reach * max(sigmas), sigma)
        return [
            kernels.gaussian_kernel(own, derivative, int(reach * own + 0.5)) if own > LEAST_SIGMA else None
            for own, derivative in zip(sigmas, orders, strict=True)
        ]


class BoxNumbers(NamedTuple):
    size: Integers
    border_value: Reals | None = None
    window: Window | None = None


class BoxFilter(Filter):
    name = "box_filter"
    numbers_type = BoxNumbers

    @classmethod
    def form(cls, inputs: Inputs, numbers: Numbers) -> Hashable:
        return "size", spatial_rank("size", numbers[0]), fill_form(numbers[1])

    def _kernels(self, numbers: Numbers) -> Kernels:
        sizes = checks.integers("size", numbers[0], len(self.rules), 1)
        _check_taps("size", max(sizes), numbers[0])
        return [*map(kernels.box_kernel, map(int, sizes))]


class CorrelateNumbers(NamedTuple):
    weights: Weights
    border_value: Reals | None = None
    window: Window | None = None


class Correlate(Filter):
    name = "correlate"
    numbers_type = CorrelateNumbers

    @classmethod
    def form(cls, inputs: Inputs, numbers: Numbers) -> Hashable:
        weights = numbers[0]
        if type(weights) is not tuple or (weights and isinstance(weights[0], int | float | np.number)):
            raise TypeError(
                "weights must be a list or tuple with a 1-D kernel, or None, for each spatial axis, such as "
                f"[None, [-1, 0, 1]], got {shown(weights)}"
            )
        return "weights", spatial_rank("weights", weights), fill_form(numbers[1])

    def _kernels(self, numbers: Numbers) -> Kernels:
        return [None if each is None else _centred(f"weights[{i}]", each) for i, each in enumerate(numbers[0])]


def _centred(name: str, given: object) -> Kernel:
    weights = listed(name, given)
    if not checks.is_sequence(weights):
        raise TypeError(f"{name} must be a 1-D kernel or None, got {shown(given)}")
    _check_taps(name, len(weights[: MOST_TAPS + 1]), given)
    if not len(weights):
        raise ValueError(f"{name} must have at least one weight; None leaves an axis alone")
    if {*map(type, weights)} != {float} or not math.isfinite(sum(weights)):
        weights = [checks.real(f"each entry of {name}", each) for each in weights]
    return kernels.kernel_of(-(len(weights) // 2), weights)


def as_lists(weights: Weights) -> object:
    """Returns NumPy's kernels as lists, which can be part of a key, in a tuple. A 2-D array may mean something else."""
    if not isinstance(weights, list | tuple):
        return weights
    return tuple([each.tolist() if type(each) is np.ndarray and each.dtype.kind in "iuf" else each for each in weights])


class GaussianBackward(Gaussian):
    name, inputs, takes_chunks = "gaussian_backward", ("grad_out",), False


class BoxFilterBackward(BoxFilter):
    name, inputs, takes_chunks = "box_filter_backward", ("grad_out",), False


class CorrelateBackward(Correlate):
    name, inputs, takes_chunks = "correlate_backward", ("grad_out",), False


@replayed
def gaussian(
    src: ArrayT | Plain,
    sigma: Reals,
    *,
    order: Integers = 0,
    truncate: SupportsFloat = 4.0,
    border: Border = "reflect",
    border_value: Reals | None = None,
    layout: LayoutName | None = None,
    out_layout: LayoutName | None = None,
    channels: SupportsIndex | None = None,
    out_dtype: object = None,
    post_ops: Sequence[PostOp] = (),
    nodata: SupportsFloat | None = None,
    min_valid: SupportsFloat = 0.5,
    alpha: bool | None = None,
    out: object = None,
    device: Device = None,
) -> ArrayT:
    """Blurs the 1 to 3 spatial axes of `src` by a Gaussian, or takes its first or second derivative if `order` says so.

    `sigma` and `order` are one number, or one for each axis, slowest first. A sigma of 0 leaves its axis alone. The
    kernel ends int(truncate·sigma + ½) samples from its centre. The other keywords are those of `resample`.
    """
    steps, operands = post.separate("gaussian", post_ops)
    options = Options(border, layout, out_layout, channels, out_dtype, steps, nodata, min_valid, alpha)
    return apply(Gaussian, options, (src, *operands), (sigma, order, truncate, border_value, None), out, device)


@replayed
def gaussian_backward(
    grad_out: ArrayT | Plain,
    sigma: Reals,
    *,
    order: Integers = 0,
    truncate: SupportsFloat = 4.0,
    border: Border = "reflect",
    border_value: Reals | None = None,
    layout: LayoutName | None = None,
    out_layout: LayoutName | None = None,
    channels: SupportsIndex | None = None,
    out_dtype: object = None,
    out: object = None,
    device: Device = None,
) -> ArrayT:
    """Returns the gradient of `gaussian` with respect to its source. `layout` describes `grad_out`."""
    options = Options(border, layout, out_layout, channels, out_dtype, transposed=True)
    return apply(GaussianBackward, options, (grad_out,), (sigma, order, truncate, border_value, None), out, device)


@replayed
def box_filter(
    src: ArrayT | Plain,
    size: Integers,
    *,
    border: Border = "reflect",
    border_value: Reals | None = None,
    layout: LayoutName | None = None,
    out_layout: LayoutName | None = None,
    channels: SupportsIndex | None = None,
    out_dtype: object = None,
    post_ops: Sequence[PostOp] = (),
    nodata: SupportsFloat | None = None,
    min_valid: SupportsFloat = 0.5,
    alpha: bool | None = None,
    out: object = None,
    device: Device = None,
) -> ArrayT:
    """Returns the mean over a box around each sample. `size` is one number, or one for each axis, slowest first.

    An even size reaches one sample further back than ahead. The other keywords are those of `resample`.
    """
    steps, operands = post.separate("box_filter", post_ops)
    options = Options(border, layout, out_layout, channels, out_dtype, steps, nodata, min_valid, alpha)
    return apply(BoxFilter, options, (src, *operands), (size, border_value, None), out, device)


@replayed
def box_filter_backward(
    grad_out: ArrayT | Plain,
    size: Integers,
    *,
    border: Border = "reflect",
    border_value: Reals | None = None,
    layout: LayoutName | None = None,
    out_layout: LayoutName | None = None,
    channels: SupportsIndex | None = None,
    out_dtype: object = None,
    out: object = None,
    device: Device = None,
) -> ArrayT:
    """Returns the gradient of `box_filter` with respect to its source. `layout` describes `grad_out`."""
    options = Options(border, layout, out_layout, channels, out_dtype, transposed=True)
    return apply(BoxFilterBackward, options, (grad_out,), (size, border_value, None), out, device)


def correlate(
    src: ArrayT | Plain,
    weights: Weights,
    *,
    border: Border = "reflect",
    border_value: Reals | None = None,
    layout: LayoutName | None = None,
    out_layout: LayoutName | None = None,
    channels: SupportsIndex | None = None,
    out_dtype: object = None,
    post_ops: Sequence[PostOp] = (),
    out: object = None,
    device: Device = None,
) -> ArrayT:
    """Correlates each spatial axis of `src` with its own 1-D kernel in `weights`, or leaves it alone for None.

    A kernel's centre is its entry len // 2. The other keywords are those of `resample`.
    """
    steps, operands = post.separate("correlate", post_ops)
    options = Options(border, layout, out_layout, channels, out_dtype, steps, alpha=False)
    return apply_or_replay(Correlate, options, (src, *operands), (as_lists(weights), border_value, None), out, device)


def correlate_backward(
    grad_out: ArrayT | Plain,
    weights: Weights,
    *,
    border: Border = "reflect",
    border_value: Reals | None = None,
    layout: LayoutName | None = None,
    out_layout: LayoutName | None = None,
    channels: SupportsIndex | None = None,
    out_dtype: object = None,
    out: object = None,
    device: Device = None,
) -> ArrayT:
    """Returns the gradient of `correlate` with respect to its source. `layout` describes `grad_out`."""
    options = Options(border, layout, out_layout, channels, out_dtype, transposed=True)
    return apply_or_replay(
        CorrelateBackward, options, (grad_out,), (as_lists(weights), border_value, None), out, device
    )
