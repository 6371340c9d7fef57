"""Group-local convolution, whose filters differ at every output position: validation and planning."""

from collections.abc import Iterator
from typing import Any

from xkern.core import dtypes, options
from xkern.core.options import shown
from xkern.core.view import View
from xkern.plans.backend import Operation
from xkern.plans.description import Description, Fetch, Reader, Result, any_strides
from xkern.plans.group_local_operations import DataGradient, FilterAxis, Forward, Plan, WeightGradient
from xkern.plans.operations import copy, fill

Shape = tuple[int, ...]


def describe(read: Reader, src: Any, weight: Any, bias: Any, stride: Any, padding: Any, dilation: Any) -> Description:
    x, w = read("src", src), read("weight", weight)
    b = None if bias is None else read("bias", bias)
    _check_types(src=x, weight=w, bias=b)
    plan, shape = _plan("src", x.shape, "weight", w.shape, stride, padding, dilation)
    if b is not None and b.shape != shape[1:]:
        raise ValueError(f"bias must have the shape of one image of the result, {shape[1:]}, got {b.shape}")

    def operations(fetch: Fetch, y: View) -> Iterator[Operation]:
        if x.size:
            added = None if b is None else _image(plan, fetch(b).broadcast_to(shape))
            yield Forward(plan, _input(fetch, plan, x), fetch(w), added, _image(plan, y))
        else:
            yield fill(y) if b is None else copy(fetch(b, fits=any_strides).broadcast_to(shape), y)

    return Description((Result(shape, x.dtype, fits=any_strides),), operations)


def describe_data_gradient(
    read: Reader, weight: Any, grad_out: Any, src_shape: Any, stride: Any, padding: Any, dilation: Any
) -> Description:
    w, dy = read("weight", weight), read("grad_out", grad_out)
    _check_types(weight=w, grad_out=dy)
    src_shape = options.integers("src_shape", src_shape, least=0)
    plan, shape = _plan("src_shape", src_shape, "weight", w.shape, stride, padding, dilation)
    _check_gradient(dy, shape)

    def operations(fetch: Fetch, dx: View) -> Iterator[Operation]:
        yield DataGradient(plan, fetch(w), _input(fetch, plan, dy), _image(plan, dx)) if dy.size else fill(dx)

    return Description((Result(src_shape, w.dtype, fits=any_strides),), operations)


def describe_weight_gradient(
    read: Reader, src: Any, grad_out: Any, weight_shape: Any, stride: Any, padding: Any, dilation: Any
) -> Description:
    x, dy = read("src", src), read("grad_out", grad_out)
    _check_types(src=x, grad_out=dy)
    weight_shape = options.integers("weight_shape", weight_shape, least=0)
    plan, shape = _plan("src", x.shape, "weight_shape", weight_shape, stride, padding, dilation)
    _check_gradient(dy, shape)

    def operations(fetch: Fetch, dw: View) -> Iterator[Operation]:
        yield WeightGradient(plan, _input(fetch, plan, x), _input(fetch, plan, dy), dw) if x.size else fill(dw)

    return Description((Result(weight_shape, x.dtype),), operations)


def weight_shape_for(
    src_shape: Any, out_channels: Any, kernel_size: Any, groups: Any, stride: Any, padding: Any, dilation: Any
) -> Shape:
    src_shape = options.integers("src_shape", src_shape, least=0)
    rank = _spatial_rank("src_shape", src_shape)
    out_channels, groups = options.integer("out_channels", out_channels, 0), options.integer("groups", groups, 1)
    taps = options.integers("kernel_size", kernel_size, rank, least=1)
    for name, channels in (("the channels of src_shape", src_shape[1]), ("out_channels", out_channels)):
        if channels % groups:
            raise ValueError(f"groups must divide {name}, {shown(channels)}, got {shown(groups)}")
    axes = _axes("src_shape", src_shape[2:], "kernel_size", taps, stride, padding, dilation)
    return (groups, *(axis.output for axis in axes), src_shape[1] // groups, *taps, out_channels // groups)


def _check_types(**arrays: View | None) -> None:
    (first_name, first), *others = ((name, view) for name, view in arrays.items() if view is not None)
    dtypes.require(first_name, first.dtype, dtypes.FLOATS)
    for name, view in others:
        if view.dtype != first.dtype:
            raise TypeError(f"{name} must have the dtype of {first_name}, {first.dtype}, got {view.dtype}")


def _check_gradient(grad_out: View, shape: Shape) -> None:
    if grad_out.shape != shape:
        raise ValueError(f"grad_out must have the shape of the forward result, {shown(shape)}, got {grad_out.shape}")


def _spatial_rank(name: str, shape: Shape) -> int:
    if not 3 <= len(shape) <= 5:
        raise ValueError(f"{name} must be (N, G·C, *size) with 1 to 3 spatial axes, got shape {shown(shape)}")
    return len(shape) - 2


def _axes(
    src_name: str, size: Shape, filter_name: str, taps: Shape, stride: Any, padding: Any, dilation: Any
) -> tuple[FilterAxis, ...]:
    strides = options.integers("stride", stride, len(size), least=1)
    paddings = options.integers("padding", padding, len(size), least=0)
    dilations = options.integers("dilation", dilation, len(size), least=1)
    axes = []
    for source, count, step, pad, gap in zip(size, taps, strides, paddings, dilations, strict=True):
        slack = source + 2 * pad - ((count - 1) * gap + 1)
        if slack < 0:
            raise ValueError(
                f"the filter of {filter_name} must fit in the padded {src_name}, got filter {shown(taps)} at "
                f"dilation {shown(dilations)} for size {shown(size)} with padding {shown(paddings)}"
            )
        axes.append(FilterAxis(source, slack // step + 1, count, step, pad, gap))
    return tuple(axes)


def _plan(
    src_name: str, src: Shape, weight_name: str, weight: Shape, stride: Any, padding: Any, dilation: Any
) -> tuple[Plan, Shape]:
    """The plan, and the shape of the forward result."""
    rank = _spatial_rank(src_name, src)
    if len(weight) != 2 * rank + 3:
        raise ValueError(
            f"{weight_name} must be (G, *output, C, *filter, K), which is {2 * rank + 3} axes for the {rank} spatial "
            f"ones of {src_name}, got shape {shown(weight)}"
        )
    groups, output, channels, taps = weight[0], weight[1 : rank + 1], weight[rank + 1], weight[rank + 2 : -1]
    if 0 in taps:
        raise ValueError(f"the filter of {weight_name} must be at least 1 along each axis, got {shown(taps)}")
    if src[1] != groups * channels:
        raise ValueError(
            f"{src_name} must have G·C = {shown(groups)}·{shown(channels)} channels to match {weight_name}, "
            f"got {shown(src[1])}"
        )
    axes = _axes(src_name, src[2:], weight_name, taps, stride, padding, dilation)
    wanted = tuple([axis.output for axis in axes])
    if output != wanted:
        raise ValueError(
            f"{weight_name} must have a filter for each of the {shown(wanted)} output positions that {src_name}, "
            f"stride, padding and dilation give, got {shown(output)}; see group_local_weight_shape()"
        )
    kept = tuple([i for i, axis in enumerate(axes) if axis[:3] != (1, 1, 1) or axis.padding])
    plan = Plan(
        src[0], groups, channels, weight[-1], (*[FilterAxis()] * (3 - len(kept)), *(axes[i] for i in kept)), kept
    )
    return plan, (src[0], groups * weight[-1], *output)


def _image(plan: Plan, view: View) -> View:
    """With five axes: N, C and those of the plan."""
    absent, axes = 3 - len(plan.kept), [2 + i for i in plan.kept]
    shape, strides = ([numbers[axis] for axis in axes] for numbers in (view.shape, view.strides))
    return view.restride((*view.shape[:2], *[1] * absent, *shape), (*view.strides[:2], *[0] * absent, *strides))


def _input(fetch: Fetch, plan: Plan, view: View) -> View:
    return _image(plan, fetch(view, fits=any_strides))
