"""Local response normalization and its gradient: validation, and the reduction of every layout to a few axes."""

from typing import Any

import numpy as np

from xkern.core import dtypes, layouts, options
from xkern.core.call import Call
from xkern.core.entry import operator
from xkern.core.layouts import Layout
from xkern.core.options import describe
from xkern.core.view import View, dense_strides
from xkern.ops import lrn_passes, lrn_plan
from xkern.ops.lrn_plan import Axis, Geometry, Plan

_MODES = ("across", "within")
# How much further than n/2 - 1 an even window reaches before and after its element.
_EVEN_WINDOWS = {"shrink": (0, 0), "before": (1, 0), "after": (0, 1)}
_ENDLESS = 2**4000  # no float notices a larger size


@operator
def lrn(
    src: Any,
    size: int = 5,
    *,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    mode: str = "across",
    even_window: str = "shrink",
    layout: str | None = None,
    channels: int | None = None,
    out: Any = None,
    device: Any = None,
) -> Any:
    """Local response normalization: x·(k + alpha/M·Σx²)^-beta, summed over a window around each element.

    With `mode="across"` the window is `size` channels, and M = size. With "within" it is `size` long on each of the d
    spatial axes, and M = size^d. An even window drops a sample ("shrink", as oneDNN), or has its extra one "before"
    the element (as torch) or "after" it (as ONNX). `layout=None` means N, C, then the rest.
    """
    with Call("lrn", device) as call:
        x = call.read("src", src)
        return _normalise(call, x, None, size, alpha, beta, k, mode, even_window, layout, channels, out)


@operator
def lrn_backward(
    src: Any,
    grad_out: Any,
    size: int = 5,
    *,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    mode: str = "across",
    even_window: str = "shrink",
    layout: str | None = None,
    channels: int | None = None,
    out: Any = None,
    device: Any = None,
) -> Any:
    """The gradient of `lrn` with respect to `src`. It needs nothing from the forward pass."""
    with Call("lrn_backward", device) as call:
        x, g = call.read("src", src), call.read("grad_out", grad_out)
        return _normalise(call, x, g, size, alpha, beta, k, mode, even_window, layout, channels, out)


def _normalise(
    call: Call,
    x: View,
    g: View | None,
    size: Any,
    alpha: Any,
    beta: Any,
    k: Any,
    mode: Any,
    even_window: Any,
    layout_name: Any,
    channels: Any,
    out: Any,
) -> Any:
    dtype = dtypes.require("src", x.dtype, dtypes.FLOATS)
    if g is not None and g.dtype != dtype:
        raise TypeError(f"grad_out must have the dtype of src, {dtype}, got {g.dtype}")
    if g is not None and g.shape != x.shape:
        raise ValueError(f"grad_out must have the shape of src, {describe(x.shape)}, got {describe(g.shape)}")
    if isinstance(size, float | np.floating):
        raise ValueError(f"size must be an integer of at least 1, got {describe(size)}")
    size = min(options.integer("size", size, least=1), _ENDLESS)
    parameters = options.real("alpha", alpha), options.real("beta", beta), options.real("k", k)
    across = options.choice("mode", mode, _MODES) == "across"
    extra = _EVEN_WINDOWS[options.choice("even_window", even_window, _EVEN_WINDOWS)]
    before, after = ((size - 1) // 2 + (0 if size % 2 else more) for more in extra)
    layout, channel_axis, channels = _read_layout(layout_name, x.shape, channels)
    if not across and not 1 <= len(layout.spatial) <= 3:
        raise ValueError(f"mode 'within' needs src to have 1 to 3 spatial axes, got shape {describe(x.shape)}")
    window_axes = (channel_axis,) if across else layout.spatial

    # Any dense order of axes will do, in which the window's axes keep the order in which they are summed.
    order = x.order()
    if layout.block_size or tuple(axis for axis in order if axis in window_axes) != window_axes:
        order = tuple(range(x.ndim))
    target = call.output(out, x.shape, dtype, order=order, in_place=True)
    if not target.size:
        return call.finish()

    strides, block = dense_strides(x.shape, order), (across and layout.block_size) or 0
    lengths = [(channels if across else x.shape[axis], strides[axis]) for axis in reversed(window_axes)]
    axes = [Axis(length, stride, min(before, length - 1), min(after, length - 1)) for length, stride in lengths]
    geometry = Geometry(x.size, tuple(axis for axis in axes if axis.taps > 1), block)
    if not geometry.axes:
        geometry = Geometry(x.size, (Axis(1, 1, 0, 0),))
    numbers = lrn_plan.numbers(*parameters, size ** len(window_axes), dtypes.arithmetic(dtype))
    x = call.fetch(x, order)
    _run(call, Plan(geometry, dtype, g is not None, numbers), x, x if g is None else call.fetch(g, order), target)
    if layout.block_size and channels % layout.block_size:
        last_block = target.slice(channel_axis, x.shape[channel_axis] - 1, x.shape[channel_axis])
        call.zero(last_block.slice(x.ndim - 1, channels % layout.block_size, layout.block_size))
    return call.finish()


def _read_layout(given: Any, shape: tuple[int, ...], channels: Any) -> tuple[Layout, int, int]:
    """The layout, its axis of channels or of their blocks, and the number of channels."""
    if given is None:
        if len(shape) < 2:
            raise ValueError(f"src must have the axes N and C, then any others, got shape {describe(shape)}")
        if channels is not None and options.integer("channels", channels) != shape[1]:
            raise ValueError(f"channels must be {shape[1]} for shape {describe(shape)}, got {describe(channels)}")
        return Layout("NC", 0, 1, tuple(range(2, len(shape))), None), 1, shape[1]
    layout = layouts.parse("layout", given)
    axis = layout.lanes if layout.blocks is None else layout.blocks
    if axis is None:
        raise ValueError(f"layout must have a C, such as 'NCHW', 'HWC' or 'NC', got {layout.name!r}")
    layout.check("src", shape)
    return layout, axis, layout.channel_count(shape, channels)


def _run(call: Call, plan: Plan, x: View, g: View, out: View) -> None:
    """All three are dense in the same order. The forward pass has `x` for `g`."""
    backend = call.backend("lrn")
    x, g, out = (view.restride((view.size,), (1,)) for view in (x, g, out))
    unshared = View(0, out.shape, out.strides, out.dtype, out.place, None)  # stands for new memory
    if not plan.geometry.is_wide and backend.can_fuse(plan, x, g, out):
        backend.fused(plan, x, g, out)
    elif not plan.geometry.is_wide and backend.can_fuse(plan, x, g, unshared):
        result = call.empty(out.shape, out.dtype)
        backend.fused(plan, x, g, result)
        call.copy(result, out)
    elif plan.geometry.block:
        _run_interleaved(call, plan, x, g, out)
    else:
        lrn_passes.run(call, plan, x, g, out)


def _run_interleaved(call: Call, plan: Plan, x: View, g: View, out: View) -> None:
    """Works on copies in which each pixel's channels follow one another, without blocks."""
    size, (axis,), block = plan.geometry
    image, pixels, channels = plan.geometry.rows * axis.stride, axis.stride // block, axis.length
    whole, rest = divmod(channels, block)

    def pairs(blocked: View, plain: View) -> list[tuple[View, View]]:
        return [
            (
                blocked.restride(shape, (image, block, axis.stride, 1), first * axis.stride),
                plain.restride(shape, (pixels * channels, channels, block, 1), first * block),
            )
            for first, shape in ((0, (size // image, pixels, whole, block)), (whole, (size // image, pixels, 1, rest)))
        ]

    inputs = (x, g) if plan.backward else (x,)
    copies = [call.empty((size // image * pixels * channels,), plan.dtype) for _ in inputs]
    for view, copy in zip(inputs, copies, strict=True):
        for blocked, plain in pairs(view, copy):
            call.copy(blocked, plain)
    geometry = Geometry(copies[0].size, (axis._replace(stride=1),))
    _run(call, plan._replace(geometry=geometry), copies[0], copies[-1], copies[0])
    for blocked, plain in pairs(out, copies[0]):
        call.copy(plain, blocked)
