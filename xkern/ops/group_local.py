"""Group-local convolution, whose filters differ at every output position: validation and planning."""

from typing import Any

from xkern.core import dtypes, options
from xkern.core.call import Call, any_strides
from xkern.core.entry import operator
from xkern.core.options import describe
from xkern.core.view import View
from xkern.ops.group_local_plan import Axis, Plan

Shape = tuple[int, ...]


@operator
def group_local(
    src: Any,
    weight: Any,
    *,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    out: Any = None,
    device: Any = None,
) -> Any:
    """A grouped convolution with a filter of its own at every output position: a locally connected layer.

    `src` is (N, G·C, *size) with 1 to 3 spatial axes, `weight` is (G, *output, C, *filter, K), and the result is
    (N, G·K, *output). `bias` is (G·K, *output). `stride`, `padding` and `dilation` are one integer or one per axis.
    """
    with Call("group_local", device) as call:
        x, w = call.read("src", src), call.read("weight", weight)
        b = None if bias is None else call.read("bias", bias)
        _check_types(src=x, weight=w, bias=b)
        plan, shape = _plan("src", x.shape, "weight", w.shape, stride, padding, dilation)
        if b is not None and b.shape != shape[1:]:
            raise ValueError(f"bias must have the shape of one image of the result, {shape[1:]}, got {b.shape}")
        y = call.output(out, shape, x.dtype, fits=any_strides)
        if y.size and x.size:
            b = None if b is None else _image(plan, call.fetch(b).broadcast_to(shape))
            call.backend("group_local").forward(plan, _input(call, plan, x), call.fetch(w), b, _image(plan, y))
        elif y.size and b is not None:
            call.copy(call.fetch(b, fits=any_strides).broadcast_to(shape), y)
        else:
            call.zero(y)
        return call.finish()


@operator
def group_local_backward_data(
    weight: Any,
    grad_out: Any,
    src_shape: Any,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    out: Any = None,
    device: Any = None,
) -> Any:
    """The gradient of `group_local` with respect to its `src`, which had the shape `src_shape`."""
    with Call("group_local_backward_data", device) as call:
        w, dy = call.read("weight", weight), call.read("grad_out", grad_out)
        _check_types(weight=w, grad_out=dy)
        src_shape = options.integers("src_shape", src_shape, least=0)
        plan, shape = _plan("src_shape", src_shape, "weight", w.shape, stride, padding, dilation)
        _check_gradient(dy, shape)
        dx = call.output(out, src_shape, w.dtype, fits=any_strides)
        if dx.size and dy.size:
            call.backend("group_local").backward_data(plan, call.fetch(w), _input(call, plan, dy), _image(plan, dx))
        else:
            call.zero(dx)
        return call.finish()


@operator
def group_local_backward_weight(
    src: Any,
    grad_out: Any,
    weight_shape: Any,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    out: Any = None,
    device: Any = None,
) -> Any:
    """The gradient of `group_local` with respect to its `weight`, which had the shape `weight_shape`."""
    with Call("group_local_backward_weight", device) as call:
        x, dy = call.read("src", src), call.read("grad_out", grad_out)
        _check_types(src=x, grad_out=dy)
        weight_shape = options.integers("weight_shape", weight_shape, least=0)
        plan, shape = _plan("src", x.shape, "weight_shape", weight_shape, stride, padding, dilation)
        _check_gradient(dy, shape)
        dw = call.output(out, weight_shape, x.dtype)
        if dw.size and x.size:
            call.backend("group_local").backward_weight(plan, _input(call, plan, x), _input(call, plan, dy), dw)
        else:
            call.zero(dw)
        return call.finish()


def group_local_weight_shape(
    src_shape: Any,
    out_channels: int,
    kernel_size: Any,
    *,
    groups: int = 1,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
) -> Shape:
    """The shape (G, *output, C, *filter, K) of the weight for a `src` of `src_shape`, with G·K = `out_channels`."""
    with Call("group_local_weight_shape", None):
        src_shape = options.integers("src_shape", src_shape, least=0)
        rank = _spatial_rank("src_shape", src_shape)
        out_channels, groups = options.integer("out_channels", out_channels, 0), options.integer("groups", groups, 1)
        taps = options.integers("kernel_size", kernel_size, rank, least=1)
        for name, channels in (("the channels of src_shape", src_shape[1]), ("out_channels", out_channels)):
            if channels % groups:
                raise ValueError(f"groups must divide {name}, {describe(channels)}, got {describe(groups)}")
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
        raise ValueError(f"grad_out must have the shape of the forward result, {describe(shape)}, got {grad_out.shape}")


def _spatial_rank(name: str, shape: Shape) -> int:
    if not 3 <= len(shape) <= 5:
        raise ValueError(f"{name} must be (N, G·C, *size) with 1 to 3 spatial axes, got shape {describe(shape)}")
    return len(shape) - 2


def _axes(
    src_name: str, size: Shape, filter_name: str, taps: Shape, stride: Any, padding: Any, dilation: Any
) -> tuple[Axis, ...]:
    strides = options.integers("stride", stride, len(size), least=1)
    paddings = options.integers("padding", padding, len(size), least=0)
    dilations = options.integers("dilation", dilation, len(size), least=1)
    axes = []
    for source, count, step, pad, gap in zip(size, taps, strides, paddings, dilations, strict=True):
        slack = source + 2 * pad - ((count - 1) * gap + 1)
        if slack < 0:
            raise ValueError(
                f"the filter of {filter_name} must fit in the padded {src_name}, got filter {describe(taps)} at "
                f"dilation {describe(dilations)} for size {describe(size)} with padding {describe(paddings)}"
            )
        axes.append(Axis(source, slack // step + 1, count, step, pad, gap))
    return tuple(axes)


def _plan(
    src_name: str, src: Shape, weight_name: str, weight: Shape, stride: Any, padding: Any, dilation: Any
) -> tuple[Plan, Shape]:
    """The plan, and the shape of the forward result."""
    rank = _spatial_rank(src_name, src)
    if len(weight) != 2 * rank + 3:
        raise ValueError(
            f"{weight_name} must be (G, *output, C, *filter, K), which is {2 * rank + 3} axes for the {rank} spatial "
            f"ones of {src_name}, got shape {describe(weight)}"
        )
    groups, output, channels, taps = weight[0], weight[1 : rank + 1], weight[rank + 1], weight[rank + 2 : -1]
    if 0 in taps:
        raise ValueError(f"the filter of {weight_name} must be at least 1 along each axis, got {describe(taps)}")
    if src[1] != groups * channels:
        raise ValueError(
            f"{src_name} must have G·C = {describe(groups)}·{describe(channels)} channels to match {weight_name}, "
            f"got {describe(src[1])}"
        )
    axes = _axes(src_name, src[2:], weight_name, taps, stride, padding, dilation)
    wanted = tuple([axis.output for axis in axes])
    if output != wanted:
        raise ValueError(
            f"{weight_name} must have a filter for each of the {describe(wanted)} output positions that {src_name}, "
            f"stride, padding and dilation give, got {describe(output)}; see group_local_weight_shape()"
        )
    kept = tuple([i for i, axis in enumerate(axes) if axis[:3] != (1, 1, 1) or axis.padding])
    plan = Plan(src[0], groups, channels, weight[-1], (*[Axis()] * (3 - len(kept)), *(axes[i] for i in kept)), kept)
    return plan, (src[0], groups * weight[-1], *output)


def _image(plan: Plan, view: View) -> View:
    """With five axes: N, C and those of the plan."""
    absent, axes = 3 - len(plan.kept), [2 + i for i in plan.kept]
    shape, strides = ([numbers[axis] for axis in axes] for numbers in (view.shape, view.strides))
    return view.restride((*view.shape[:2], *[1] * absent, *shape), (*view.strides[:2], *[0] * absent, *strides))


def _input(call: Call, plan: Plan, view: View) -> View:
    return _image(plan, call.fetch(view, fits=any_strides))
