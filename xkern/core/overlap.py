"""Whether views share memory."""

import numpy as np

from xkern.core.view import CPU, View


def coincide(first: View, second: View) -> bool:
    """Whether equal indices reach the same bytes in both."""
    same = (first.address, first.shape, first.strides) == (second.address, second.shape, second.strides)
    return same and first.dtype.itemsize == second.dtype.itemsize


def _ghost(view: View) -> np.ndarray:
    """An array with the view's addresses, for NumPy to reason about. It is never read."""
    return View(view.address, view.shape, view.strides, view.dtype, CPU, None).to_numpy()


def shares_elements(first: View, second: View) -> bool:
    return first.may_overlap(second) and np.shares_memory(_ghost(first), _ghost(second))


def overlaps_itself(view: View) -> bool:
    if not view.size:
        return False
    axes = sorted((abs(stride), size) for size, stride in zip(view.shape, view.strides, strict=True) if size > 1)
    reach = 0
    for position, (stride, size) in enumerate(axes):
        if stride <= reach:  # interleaved axes: two elements meet if a later index on this one can meet index 0
            inner = view.restride([n for _, n in axes[: position + 1]], [step for step, _ in axes[: position + 1]])
            if shares_elements(inner.slice(position, 0, 1), inner.slice(position, 1, size)):
                return True
        reach += stride * (size - 1)
    return False
