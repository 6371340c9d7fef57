"""Local response normalization and its gradient."""

from typing import TYPE_CHECKING, Any, SupportsIndex

from xkern.core import dtypes
from xkern.core.dtypes import DType
from xkern.core.hints import ArrayLike, ArrayT, Device, EvenWindow, LayoutName, LrnMode, Plain
from xkern.ops import direct
from xkern.ops.entry import run
from xkern.plans import lrn as plans

if TYPE_CHECKING:
    from xkern.cpu.runtime.operator import Operator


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
    out: Any = None,
    device: Device = None,
) -> ArrayT:
    """Local response normalization: x·(k + alpha/M·Σx²)^-beta, summed over a window around each element.

    With `mode="across"` the window is `size` channels, and M = size. With "within" it is `size` long on each of the d
    spatial axes, and M = size^d. An even window drops a sample ("shrink", as oneDNN), or has its extra one "before"
    the element (as torch) or "after" it (as ONNX). `layout=None` means N, C, then the rest.
    """
    settings = plans.Settings(size, alpha, beta, k, mode, even_window, layout, channels)
    return run("lrn", plans.describe, (src, settings), out, device, directly)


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
    out: Any = None,
    device: Device = None,
) -> ArrayT:
    """The gradient of `lrn` with respect to `src`. It needs nothing from the forward pass."""
    settings = plans.Settings(size, alpha, beta, k, mode, even_window, layout, channels)
    return run("lrn_backward", plans.describe_gradient, (src, grad_out, settings), out, device, gradient_directly)


@direct.cached
def _operator(given: Any, rank: int, backward: bool, *settings: Any) -> tuple["Operator", DType]:
    from xkern.cpu.lrn.driver import operator

    dtype = dtypes.require("src", direct.dtype_of(given), dtypes.FLOATS)
    window = plans.window_for(dtype, (1,) * rank, plans.Settings(*settings))  # which refuses a blocked layout
    return operator(dtype, backward, window.numbers, window.reaches), dtype


def directly(out: Any, src: Any, settings: plans.Settings, grad_out: Any = None) -> Any:
    if settings.channels is not None:
        return None
    operator, dtype = _operator(src.dtype, src.ndim, grad_out is not None, *settings)
    arrays = src, src if grad_out is None else grad_out
    result = direct.call(operator, out, src.shape, dtype, None, *arrays)
    if result is None and out is None and src.ndim > 2:  # it may be channels-last
        return direct.call(operator, None, src.shape, dtype, (0, *range(2, src.ndim), 1), *arrays)
    return result


def gradient_directly(out: Any, src: Any, grad_out: Any, settings: plans.Settings) -> Any:
    is_alike = grad_out.dtype is src.dtype and grad_out.ndim == src.ndim
    return directly(out, src, settings, grad_out) if is_alike else None
