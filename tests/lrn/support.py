"""Runs both passes of lrn on (N, C, ...) arrays, in any layout."""

import numpy as np

import xkern as xk
from tests.lrn.reference import to_layout

OPTIONS = {"alpha": 0.7, "k": 1.5}  # the default alpha is so small that a wrong window would hardly show


def layouts_for(shape):
    spatial = "DHW"[5 - len(shape) :]
    if not spatial:
        return ["NC"]
    return [f"NC{spatial}", f"N{spatial}C", *(["nChw8c", "nChw16c", "NHWCD4"] if spatial == "HW" else [])]


def both_passes(x, g, layout, in_place=False, **options):
    """The result and the gradient, in `layout`. The inputs' padding lanes hold NaN."""
    options |= {"layout": layout, "channels": x.shape[1]}
    first, second, upstream = (each.copy() if layout is None else to_layout(each, layout, np.nan) for each in (x, x, g))
    return (
        xk.lrn(first, out=first if in_place else None, **options),
        xk.lrn_backward(second, upstream, out=upstream if in_place else None, **options),
    )
