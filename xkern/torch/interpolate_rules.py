"""Where `torch.nn.functional.interpolate` reads. Its positions are rounded floats where xkern's are exact.

An axis's numbers are its factor, or 0 if there is none, and whether the result is a small image.
"""

from xkern.core.dtypes import DType, float32, int64
from xkern.formulas.filters import FILTERS
from xkern.formulas.taps import Rule, Stretch, Taps, below, edge, pick, real
from xkern.formulas.value import Value, clamp, maximum, minimum, where

ANTIALIASED = {"bilinear": "linear", "bicubic": "catmull_rom", "lanczos": "lanczos"}


def _step(axis: Stretch, align_corners: bool, dtype: DType) -> Value:
    """Returns the distance between two outputs, in source samples, as rounded to `dtype`."""
    if align_corners:
        return real(where(axis.size > 1, (axis.source - 1).astype(dtype) / (axis.size - 1).astype(dtype), 0))
    factor = axis.numbers[0]
    return real(where(factor == 0, axis.source.astype(dtype) / axis.size.astype(dtype), (1 / factor).astype(dtype)))


def _nearest(output: Value, axis: Stretch, exact: bool, dtype: DType) -> Taps:
    """torch has a kernel of its own for small images, which ignores a factor that gives 1 or 2 times the size."""
    is_small = axis.numbers[1] != 0
    step = where(is_small, _step(axis, False, float32), _step(axis, False, dtype))
    position = (real(output) + exact / 2) * step
    if exact:  # its other kernel rounds the position of the centre first
        position = where(is_small, position, maximum(real((position - 0.5).astype(dtype)), 0) + 0.5)
    index = position.astype(float32).astype(int64)
    if not exact:
        index = where(is_small & (axis.size == 2 * axis.source), output >> 1, index)
        index = where(is_small & (axis.size == axis.source), output, index)
    return pick(index)


def _area(output: Value, axis: Stretch) -> Taps:
    """Returns the plain mean of every sample that an output's interval touches."""
    first, stop = edge(output, axis).whole, edge(output + 1, axis)
    end = where(stop.rest > 0, stop.whole + 1, stop.whole)
    return Taps(first, end, lambda index: 1 / real(end - first))


def _antialiased(output: Value, axis: Stretch, name: str, align_corners: bool, dtype: DType) -> Taps:
    step, (support, kernel, *_) = _step(axis, align_corners, dtype), FILTERS[name]
    centre, widening = real((step * (real(output) + 0.5)).astype(dtype)), maximum(step, 1)
    first, end = (below(centre + side * (support // 2) * widening + 0.5) for side in (-1, 1))
    taps = Taps(first, end, lambda index: kernel(abs(real(index) + 0.5 - centre) / widening)).within(axis.source)
    return taps.unless(axis.size == axis.source, pick(output))


def _filtered(output: Value, axis: Stretch, name: str, align_corners: bool, dtype: DType) -> Taps:
    step, (support, kernel, *_) = _step(axis, align_corners, dtype), FILTERS[name]
    position = real((step * real(output) if align_corners else step * (real(output) + 0.5) - 0.5).astype(dtype))
    whole = minimum(below(position if name == "cubic" else maximum(position, 0)), axis.source - 1)
    fraction, first = clamp(position - real(whole), 0, 1), whole + 1 - support // 2
    taps = Taps(first, first + support, lambda index: kernel(abs(fraction - real(index - whole))))
    return taps if name == "cubic" else taps.unless(axis.size == axis.source, pick(output))


def rule(mode: str, align_corners: bool, antialias: bool, dtype: DType) -> Rule:
    """`dtype` is that of torch's positions."""
    if mode.startswith("nearest"):
        return Rule(_nearest, (mode == "nearest-exact", dtype), picks=True)
    if mode == "area":
        return Rule(_area, means=(2, 4))
    if antialias:
        return Rule(_antialiased, (ANTIALIASED[mode], align_corners, dtype), normalises=True)
    name = "cubic" if mode == "bicubic" else "linear"
    return Rule(_filtered, (name, align_corners, dtype), means=(2,) if name == "linear" and not align_corners else ())
