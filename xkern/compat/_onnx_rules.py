"""Where ONNX's Resize reads. An axis's numbers are its scale, its region's two ends, and `cubic_coeff_a`."""

from collections.abc import Callable

from xkern.formulas.filters import FILTERS, keys
from xkern.formulas.taps import Rule, Stretch, Taps, around, below, pick, real
from xkern.formulas.value import Value, maximum, minimum, where

ROUNDINGS: dict[str, Callable[[Value], Value]] = {
    "round_prefer_floor": lambda x: -below(0.5 - x),
    "round_prefer_ceil": lambda x: below(x + 0.5),
    "floor": below,
    "ceil": lambda x: -below(-x),
}


def _position(output: Value, axis: Stretch, coordinates: str) -> Value:
    source, size, (scale, start, end, _) = real(axis.source), real(axis.size), axis.numbers
    if coordinates == "asymmetric":
        return output / scale
    if coordinates == "align_corners":
        return output * (source - 1) / maximum(size - 1, 1)
    if coordinates == "tf_crop_and_resize":
        # In this form, a region that ends at 1 ends on the last sample exactly.
        spread = (start * (size - 1 - output) + end * output) * (source - 1) / (size - 1)
        return where(size == 1, (start + end) / 2 * (source - 1), spread)
    offset = source / 2 * (1 - size / (scale * source)) if coordinates == "half_pixel_symmetric" else 0
    centre = offset + (output + 0.5) / scale - 0.5
    return where(size == 1, 0, centre) if coordinates == "pytorch_half_pixel" else centre


def _taps(output: Value, axis: Stretch, mode: str, coordinates: str, rounding: str, widens: bool, drops: bool) -> Taps:
    scale, start, end, cubic_a = axis.numbers
    is_kept = (axis.source == axis.size) & (scale == 1) & (start == 0) & (end == 1)
    position, is_outside = _position(real(output), axis, coordinates), None
    if coordinates == "tf_crop_and_resize":
        is_outside = ~(is_kept | (position >= 0) & (position <= real(axis.source - 1)))
        position = where(is_outside, 0, position)
    if mode == "nearest":
        taps = pick(ROUNDINGS[rounding](position))
    else:
        taps = around(
            position, keys(cubic_a) if mode == "cubic" else FILTERS[mode], 1 / minimum(scale, 1) if widens else 1
        )
        taps = taps.within(axis.source) if drops else taps
    return taps.unless(is_kept, pick(output))._replace(is_outside=is_outside)


def rule(mode: str, coordinates: str, rounding: str, antialias: bool, exclude_outside: bool) -> Rule:
    picks = mode == "nearest"
    return Rule(_taps, (mode, coordinates, rounding, antialias, exclude_outside), picks=picks, normalises=not picks)
