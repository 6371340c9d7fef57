"""Local response normalization and its gradient: validation, and the reduction of every layout to a few axes."""

from collections.abc import Iterator
from typing import Any, NamedTuple, get_args

import numpy as np

from xkern.core import dtypes, hints, layouts, options
from xkern.core.dtypes import DType
from xkern.core.layouts import Layout
from xkern.core.view import View, dense_strides
from xkern.formulas.lrn import Numbers
from xkern.plans.backend import Operation
from xkern.plans.description import Description, Fetch, Reader, Result
from xkern.plans.lrn_operations import Geometry, Normalise, Plan, Reach, WindowAxis, numbers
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


class Window(NamedTuple):
    """What the options mean for an array of some rank."""

    layout: Layout
    is_across: bool
    reaches: tuple[Reach, ...]  # in the order in which they are summed
    numbers: Numbers


def window_for(dtype: DType, shape: tuple[int, ...], settings: Settings) -> Window:
    """The sizes in `shape` are only checked."""
    size, alpha, beta, k, mode, even_window, layout_name, _ = settings
    if isinstance(size, float | np.floating):
        raise ValueError(f"size must be an integer of at least 1, got {options.shown(size)}")
    size = min(options.integer("size", size, least=1), _ENDLESS)
    parameters = options.real("alpha", alpha), options.real("beta", beta), options.real("k", k)
    across = options.choice("mode", mode, _MODES) == "across"
    extra = _EVEN_WINDOWS[options.choice("even_window", even_window, _EVEN_WINDOWS)]
    before, after = ((size - 1) // 2 + (0 if size % 2 else more) for more in extra)
    layout, channel_axis = _read_layout(layout_name, shape)
    if not across and not 1 <= len(layout.spatial) <= 3:
        raise ValueError(f"mode 'within' needs src to have 1 to 3 spatial axes, got shape {options.shown(shape)}")
    reaches = tuple([Reach(axis, before, after) for axis in ((channel_axis,) if across else reversed(layout.spatial))])
    return Window(layout, across, reaches, numbers(*parameters, size ** len(reaches), dtypes.arithmetic(dtype)))


def _describe(x: View, g: View | None, settings: Settings) -> Description:
    dtype = dtypes.require("src", x.dtype, dtypes.FLOATS)
    if g is not None and g.dtype != dtype:
        raise TypeError(f"grad_out must have the dtype of src, {dtype}, got {g.dtype}")
    if g is not None and g.shape != x.shape:
        raise ValueError(f"grad_out must have the shape of src, {options.shown(x.shape)}, got {options.shown(g.shape)}")
    layout, across, reaches, rounded = window_for(dtype, x.shape, settings)
    channels = _channel_count(layout, x.shape, settings)
    window_axes = tuple([reach.axis for reach in reversed(reaches)])

    # Any dense order of axes will do, in which the window's axes keep the order in which they are summed.
    order = x.order()
    if layout.block_size or tuple(axis for axis in order if axis in window_axes) != window_axes:
        order = tuple(range(x.ndim))

    def operations(fetch: Fetch, out: View) -> Iterator[Operation]:
        strides, block = dense_strides(x.shape, order), (across and layout.block_size) or 0
        lengths = [(channels if across else x.shape[each.axis], each) for each in reaches]
        axes = [
            WindowAxis(n, strides[axis], min(before, n - 1), min(after, n - 1)) for n, (axis, before, after) in lengths
        ]
        geometry = Geometry(x.size, tuple(axis for axis in axes if axis.taps > 1), block)
        if not geometry.axes:
            geometry = Geometry(x.size, (WindowAxis(1, 1, 0, 0),))
        inputs = [fetch(view, order) for view in ((x,) if g is None else (x, g))]
        flat = (view.restride((x.size,), (1,)) for view in (inputs[0], inputs[-1], out))
        yield Normalise(Plan(geometry, dtype, g is not None, rounded), *flat)
        if layout.block_size:
            yield from zero_padding(layout.canonical(out), channels)

    return Description((Result(x.shape, dtype, order, in_place=True),), operations)


def _read_layout(given: Any, shape: tuple[int, ...]) -> tuple[Layout, int]:
    """The layout, and its axis of channels or of their blocks."""
    if given is None:
        if len(shape) < 2:
            raise ValueError(f"src must have the axes N and C, then any others, got shape {options.shown(shape)}")
        return Layout("NC", 0, 1, tuple(range(2, len(shape))), None), 1
    layout = layouts.parse("layout", given)
    axis = layout.lanes if layout.blocks is None else layout.blocks
    if axis is None:
        raise ValueError(f"layout must have a C, such as 'NCHW', 'HWC' or 'NC', got {layout.name!r}")
    layout.check("src", shape)
    return layout, axis


def _channel_count(layout: Layout, shape: tuple[int, ...], settings: Settings) -> int:
    channels = settings.channels
    if settings.layout is not None:
        return layout.channel_count(shape, channels)
    if channels is not None and options.integer("channels", channels) != shape[1]:
        raise ValueError(f"channels must be {shape[1]} for shape {options.shown(shape)}, got {options.shown(channels)}")
    return shape[1]
