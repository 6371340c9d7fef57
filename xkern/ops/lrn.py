"""Local response normalization and its gradient."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple, SupportsIndex, get_args

import numpy as np

from xkern.core import checks, dtypes, layouts
from xkern.core.arrays import Order
from xkern.core.checks import shown
from xkern.core.hints import ArrayLike, ArrayT, Device, EvenWindow, LayoutName, LrnMode, Plain
from xkern.core.view import View, as_view, dense_strides
from xkern.ops import backends
from xkern.ops.apply import apply
from xkern.ops.driver_calls import INPUTS, OUT, DriverCalls
from xkern.ops.primitive import HostRun, Inputs, Numbers, Outs, Primitive, Result, Shape, Types
from xkern.ops.replay import replayed
from xkern.plans.backend import Fetch, Operation
from xkern.plans.lrn_operations import Geometry, Normalise, Plan, Reach, WindowAxis, numbers
from xkern.plans.operations import zero_padding

if TYPE_CHECKING:
    from xkern.cpu.runtime.bound_driver import BoundDriver

# How much further than n/2 - 1 an even window reaches before and after its element.
_EVEN_WINDOWS = {"shrink": (0, 0), "before": (1, 0), "after": (0, 1)}
_ENDLESS = 2**4000  # no float notices a larger size


class Options(NamedTuple):
    size: SupportsIndex
    alpha: float
    beta: float
    k: float
    mode: str
    even_window: str
    layout: str | None
    channels: SupportsIndex | None
    doubts_layout: bool = False  # see `layouts.check_channels_first`. Drop-ins and older saved models have it off


class Sizes(NamedTuple):
    channels: int
    order: Order


class Lrn(Primitive[Options, Sizes]):
    name = "lrn"
    inputs: ClassVar[tuple[str, ...]] = ("src",)
    options_type = Options
    in_place = True
    takes_chunks = True

    def __init__(self, options: Options, types: Types) -> None:
        src, self._is_backward = types.arrays[0], len(types.arrays) > 1
        self._dtype = dtypes.require("src", src.dtype, dtypes.FLOATS)
        if self._is_backward and types.arrays[1].dtype != src.dtype:
            raise TypeError(f"grad_out must have the dtype of src, {src.dtype}, got {types.arrays[1].dtype}")
        if isinstance(options.size, float | np.floating):
            raise ValueError(f"size must be an integer of at least 1, got {shown(options.size)}")
        size = min(checks.integer("size", options.size, least=1), _ENDLESS)
        parameters = checks.real("alpha", options.alpha), checks.real("beta", options.beta), checks.real("k", options.k)
        self.is_across = checks.choice("mode", options.mode, get_args(LrnMode)) == "across"
        extra = _EVEN_WINDOWS[checks.choice("even_window", options.even_window, _EVEN_WINDOWS)]
        before, after = ((size - 1) // 2 + (0 if size % 2 else more) for more in extra)

        layout = src.layout(options.layout)
        self.layout = None if layout is None else _with_channels(layout, src.shape)
        if self.layout is None and src.rank < 2:
            raise ValueError(f"src must have the axes N and C, then any others, got shape {shown(src.shape)}")
        spatial = tuple(range(2, src.rank)) if self.layout is None else self.layout.spatial
        if not self.is_across and not 1 <= len(spatial) <= 3:
            raise ValueError(f"mode 'within' needs src to have 1 to 3 spatial axes, got shape {shown(src.shape)}")
        channel = 1 if self.layout is None else self.layout.channel
        assert channel is not None
        self._window_axes = (channel,) if self.is_across else spatial
        self._reaches = [Reach(axis, before, after) for axis in reversed(self._window_axes)]  # as they are summed
        self._numbers = numbers(*parameters, size ** len(self._reaches), dtypes.arithmetic(src.dtype))
        self._channels = checks.optional_integer("channels", options.channels)
        self._block = (self.layout and self.layout.block_size) or 0
        self._may_be_mistaken = options.doubts_layout and self.layout is None
        self._keeps_order = not (src.is_contiguous or self._block)
        self._driver: BoundDriver | None = None

    def measure(self, inputs: Inputs, numbers: Numbers) -> tuple[Sequence[Result], Sizes]:
        shape, order = inputs[0].shape, None
        if self._may_be_mistaken:
            layouts.check_channels_first("src", shape)
        if inputs[-1].shape != shape:
            raise ValueError(f"grad_out must have the shape of src, {shown(shape)}, got {shown(inputs[-1].shape)}")
        channels = shape[1] if self.layout is None else self.layout.channel_count(shape, self._channels)
        if self._channels is not None and self._channels != channels:
            raise ValueError(f"channels must be {channels} for shape {shown(shape)}, got {shown(self._channels)}")
        if self._keeps_order:  # any will do in which the window's axes keep the order in which they are summed
            order = as_view(inputs[0]).order()
            summed = [axis for axis in order if axis in self._window_axes and shape[axis] > 1]
            if summed != sorted(summed):
                order = None
        return ((shape, self._dtype, order),), Sizes(channels, order)

    def on_host(self, outs: Outs, sizes: Sizes) -> HostRun | None:
        if self._block:
            return None
        if self._driver is None:
            with backends.importing:
                from xkern.cpu.lrn.driver import bind

            self._driver = bind(self._dtype, self._is_backward, self._numbers, self._reaches)
        return DriverCalls((self._driver, (OUT, INPUTS[0], INPUTS[self._is_backward])))

    def operations(self, fetch: Fetch, outs: Sequence[View], inputs: Inputs, sizes: Sizes) -> Iterator[Operation]:
        (out,), (channels, order) = outs, sizes
        strides, axes = dense_strides(out.shape, order), []
        for axis, before, after in self._reaches:
            length = channels if self.is_across else out.shape[axis]
            window = WindowAxis(length, strides[axis], min(before, length - 1), min(after, length - 1))
            axes += [window] * (window.taps > 1)
        geometry = Geometry(out.size, tuple(axes), self._block if self.is_across else 0)
        if not axes:
            geometry = Geometry(out.size, (WindowAxis(1, 1, 0, 0),))
        dense = [fetch(view, order) for view in inputs]
        flat = [view.restride((geometry.size,), (1,)) for view in (dense[0], dense[-1], out)]
        yield Normalise(Plan(geometry, self._dtype, self._is_backward, self._numbers), *flat)
        if self.layout and self._block:
            yield from zero_padding(self.layout.canonical(out), channels)

    @classmethod
    def batched(cls, options: Options, shape: Shape, numbers: Numbers) -> tuple[Options, bool]:
        if options.layout is None:
            return options, True
        layout = layouts.parse("layout", options.layout)
        return options._replace(layout=layout.with_batch().name), layout.batch is not None


class LrnBackward(Lrn):
    name = "lrn_backward"
    inputs = ("src", "grad_out")
    takes_chunks = False


def _with_channels(given: object, shape: Shape) -> layouts.Layout:
    layout = layouts.parse("layout", given)
    if not layout.has_channels:
        raise ValueError(f"layout must have a C, such as 'NCHW', 'HWC' or 'NC', got {layout.name!r}")
    layout.check("src", shape)
    return layout


@replayed
def lrn(
    src: ArrayT | Plain,
    size: SupportsIndex = 5,
    *,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    mode: LrnMode = "across",
    even_window: EvenWindow = "shrink",
    layout: LayoutName | None = None,
    channels: SupportsIndex | None = None,
    out: object = None,
    device: Device = None,
) -> ArrayT:
    """Local response normalization: x·(k + alpha/M·Σx²)^-beta, summed over a window around each element.

    With `mode="across"` the window is `size` channels, and M = size. With "within" it is `size` long on each of the d
    spatial axes, and M = size^d. An even window drops a sample ("shrink", as oneDNN), or has its extra one "before"
    the element (as torch) or "after" it (as ONNX). `layout=None` means N, C, then the rest.
    """
    options = Options(size, alpha, beta, k, mode, even_window, layout, channels, doubts_layout=True)
    return apply(Lrn, options, (src,), (), out, device)


@replayed
def lrn_backward(
    src: ArrayT | Plain,
    grad_out: ArrayLike,
    size: SupportsIndex = 5,
    *,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    mode: LrnMode = "across",
    even_window: EvenWindow = "shrink",
    layout: LayoutName | None = None,
    channels: SupportsIndex | None = None,
    out: object = None,
    device: Device = None,
) -> ArrayT:
    """Returns the gradient of `lrn` with respect to `src`. It needs nothing from the forward pass."""
    options = Options(size, alpha, beta, k, mode, even_window, layout, channels, doubts_layout=True)
    return apply(LrnBackward, options, (src, grad_out), (), out, device)
