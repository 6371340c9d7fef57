"""Local response normalization and its gradient: validation, and the reduction of every layout to a few axes."""

from collections.abc import Iterator
from typing import Any, NamedTuple, get_args

import numpy as np

from xkern.core import dtypes, hints, layouts, options
from xkern.core.layouts import Layout
from xkern.core.view import View, dense_strides
from xkern.plans.backend import Operation
from xkern.plans.description import Description, Fetch, Reader, Result
from xkern.plans.lrn_operations import Geometry, Normalise, Plan, WindowAxis, numbers
from xkern.plans.operations import zero_padding

_MODES = get_args(hints.LrnMode)
# How much further than n/2 - 1 an even window reaches before and after its element.
_EVEN_WINDOWS = {"shrink": (0, 0), "before": (1, 0), "after": (0, 1)}
_ENDLESS = 2**4000  # no float notices a larger size


class Settings(NamedTuple):
    """The user's options, not yet checked."""

    size: Any
    alpha: Any
    beta: Any
    k: Any
    mode: Any
    even_window: Any
    layout: Any
    channels: Any


def describe(read: Reader, src: Any, settings: Settings) -> Description:
    return _describe(read("src", src), None, settings)


def describe_gradient(read: Reader, src: Any, grad_out: Any, settings: Settings) -> Description:
    return _describe(read("src", src), read("grad_out", grad_out), settings)


def _describe(x: View, g: View | None, settings: Settings) -> Description:
    size, alpha, beta, k, mode, even_window, layout_name, channels = settings
    dtype = dtypes.require("src", x.dtype, dtypes.FLOATS)
    if g is not None and g.dtype != dtype:
        raise TypeError(f"grad_out must have the dtype of src, {dtype}, got {g.dtype}")
    if g is not None and g.shape != x.shape:
        raise ValueError(f"grad_out must have the shape of src, {options.shown(x.shape)}, got {options.shown(g.shape)}")
    if isinstance(size, float | np.floating):
        raise ValueError(f"size must be an integer of at least 1, got {options.shown(size)}")
    size = min(options.integer("size", size, least=1), _ENDLESS)
    parameters = options.real("alpha", alpha), options.real("beta", beta), options.real("k", k)
    across = options.choice("mode", mode, _MODES) == "across"
    extra = _EVEN_WINDOWS[options.choice("even_window", even_window, _EVEN_WINDOWS)]
    before, after = ((size - 1) // 2 + (0 if size % 2 else more) for more in extra)
    layout, channel_axis, channels = _read_layout(layout_name, x.shape, channels)
    if not across and not 1 <= len(layout.spatial) <= 3:
        raise ValueError(f"mode 'within' needs src to have 1 to 3 spatial axes, got shape {options.shown(x.shape)}")
    window_axes = (channel_axis,) if across else layout.spatial

    # Any dense order of axes will do, in which the window's axes keep the order in which they are summed.
    order = x.order()
    if layout.block_size or tuple(axis for axis in order if axis in window_axes) != window_axes:
        order = tuple(range(x.ndim))

    def operations(fetch: Fetch, out: View) -> Iterator[Operation]:
        strides, block = dense_strides(x.shape, order), (across and layout.block_size) or 0
        lengths = [(channels if across else x.shape[axis], strides[axis]) for axis in reversed(window_axes)]
        axes = [WindowAxis(n, stride, min(before, n - 1), min(after, n - 1)) for n, stride in lengths]
        geometry = Geometry(x.size, tuple(axis for axis in axes if axis.taps > 1), block)
        if not geometry.axes:
            geometry = Geometry(x.size, (WindowAxis(1, 1, 0, 0),))
        rounded = numbers(*parameters, size ** len(window_axes), dtypes.arithmetic(dtype))
        inputs = [fetch(view, order) for view in ((x,) if g is None else (x, g))]
        flat = (view.restride((x.size,), (1,)) for view in (inputs[0], inputs[-1], out))
        yield Normalise(Plan(geometry, dtype, g is not None, rounded), *flat)
        if layout.block_size:
            yield from zero_padding(layout.canonical(out), channels)

    return Description((Result(x.shape, dtype, order, in_place=True),), operations)


def _read_layout(given: Any, shape: tuple[int, ...], channels: Any) -> tuple[Layout, int, int]:
    """The layout, its axis of channels or of their blocks, and the number of channels."""
    if given is None:
        if len(shape) < 2:
            raise ValueError(f"src must have the axes N and C, then any others, got shape {options.shown(shape)}")
        if channels is not None and options.integer("channels", channels) != shape[1]:
            raise ValueError(
                f"channels must be {shape[1]} for shape {options.shown(shape)}, got {options.shown(channels)}"
            )
        return Layout("NC", 0, 1, tuple(range(2, len(shape))), None), 1, shape[1]
    layout = layouts.parse("layout", given)
    axis = layout.lanes if layout.blocks is None else layout.blocks
    if axis is None:
        raise ValueError(f"layout must have a C, such as 'NCHW', 'HWC' or 'NC', got {layout.name!r}")
    layout.check("src", shape)
    return layout, axis, layout.channel_count(shape, channels)
