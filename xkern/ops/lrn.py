"""Local response normalization and its gradient."""

from typing import Any, SupportsIndex

from xkern.core.hints import ArrayLike, ArrayT, Device, EvenWindow, LayoutName, LrnMode, Plain
from xkern.ops.entry import run
from xkern.plans import lrn as plans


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
    return run("lrn", plans.describe, (src, settings), out, device)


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
    return run("lrn_backward", plans.describe_gradient, (src, grad_out, settings), out, device)
