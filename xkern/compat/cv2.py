"""OpenCV's `remap` and `resize`, on NumPy and CuPy arrays: `from xkern.compat import cv2`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from xkern.compat import _cv2_rules
from xkern.core import dtypes, options
from xkern.core.arrays import kind_of, view_of
from xkern.core.errors import named
from xkern.core.options import shown
from xkern.core.view import View
from xkern.ops.elemwise import elemwise
from xkern.ops.remap import remap as _remap
from xkern.ops.reorder import reorder
from xkern.ops.resample import resample_by_rule
from xkern.plans.resample_operations import Method

INTER_NEAREST, INTER_LINEAR, INTER_CUBIC, INTER_AREA = range(4)
BORDER_CONSTANT, BORDER_REPLICATE, BORDER_REFLECT, BORDER_WRAP, BORDER_REFLECT_101 = range(5)
BORDER_REFLECT101 = BORDER_DEFAULT = BORDER_REFLECT_101
WARP_RELATIVE_MAP = 32
ALGO_HINT_DEFAULT, ALGO_HINT_ACCURATE, ALGO_HINT_APPROX = range(3)
INTER_BITS, INTER_TAB_SIZE = 5, 32
# These exist so that code which names them gets an error that explains itself.
INTER_LANCZOS4, INTER_LINEAR_EXACT, INTER_NEAREST_EXACT = 4, 5, 6
BORDER_TRANSPARENT, BORDER_ISOLATED = 5, 16

_INTERPOLATIONS = {INTER_NEAREST: "nearest", INTER_LINEAR: "linear", INTER_CUBIC: "cubic", INTER_AREA: "area"}
_BORDERS = {
    BORDER_CONSTANT: "constant",
    BORDER_REPLICATE: "replicate",
    BORDER_REFLECT: "reflect",
    BORDER_WRAP: "wrap",
    BORDER_REFLECT_101: "reflect_101",
}
_HINTS = {ALGO_HINT_DEFAULT: "default", ALGO_HINT_ACCURATE: "accurate", ALGO_HINT_APPROX: "approx"}
_SCALAR_LENGTH = 4
_FINELY_SAMPLED_CHANNELS = (1, 3, 4)  # for other counts, OpenCV 5 first rounds a map as if to fixed point


def remap(
    src: Any,
    map1: Any,
    map2: Any,
    interpolation: int,
    dst: Any = None,
    borderMode: int = BORDER_CONSTANT,
    borderValue: Any = 0,
    hint: int = ALGO_HINT_DEFAULT,
) -> Any:
    """Samples an (H, W) or (H, W, C) image by two maps of x and y, one map of (x, y), or a fixed-point pair.

    As in OpenCV, a single `borderValue` is that of the first channel, and the others get 0.
    """
    with named("cv2.remap"):
        image = _image("src", src)
        flags = options.integer("interpolation", interpolation)
        method = _flag("interpolation", flags & ~WARP_RELATIVE_MAP, "INTER", _INTERPOLATIONS)
        border = _flag("borderMode", borderMode, "BORDER", _BORDERS)
        _flag("hint", hint, "ALGO_HINT", _HINTS)
        fill = _scalar(borderValue, image)
        size, positions = _positions(map1, map2, method, len(fill))
        out = _destination(dst, image, size)
    result = _remap(
        image.owner,
        positions,
        interpolation="linear" if method == "area" else method,
        border=border,
        border_value=fill,
        coordinates="offset" if flags & WARP_RELATIVE_MAP else "pixel",
        layout="HWC" if image.ndim == 3 else "HW",
        out=out,
    )
    return _interleaved(result) if out is None else dst


def resize(
    src: Any, dsize: Any, dst: Any = None, fx: float = 0, fy: float = 0, interpolation: int = INTER_LINEAR
) -> Any:
    """Resizes an (H, W) or (H, W, C) image to `dsize`, which is (width, height), or else by `fx` and `fy`."""
    with named("cv2.resize"):
        image = _image("src", src)
        method = _flag("interpolation", interpolation, "INTER", _INTERPOLATIONS)
        src_size = image.shape[:2]
        size, factors = _size_and_factors(src_size, dsize, fx, fy)
        out = _destination(dst, image, size)
    if size == src_size:  # OpenCV then copies, whatever the factors
        method, factors = "nearest", (1.0, 1.0)
    elif method == "area" and max(factors) > 1:
        method = "area_enlarging"

    numbers = tuple([(factor,) for factor in factors])
    result = resample_by_rule(
        "cv2.resize", image.owner, size, Method(_cv2_rules.RULES[method], numbers), "HWC"[: image.ndim], out=out
    )
    return _interleaved(result) if out is None else dst


def _interleaved(image: Any) -> Any:
    """The result of a planar view is planar, and OpenCV's other functions would refuse to draw on it."""
    return image if kind_of(image).view("result", image).is_dense() else reorder(image, "HWC", "HWC")


def _flag(name: str, given: Any, prefix: str, meanings: Mapping[int, str]) -> Any:
    number = options.integer(name, given)
    if number not in meanings:
        valid = ", ".join(f"{prefix}_{meaning.upper()}" for meaning in meanings.values())
        raise ValueError(f"{name} must be one of {valid}, got {shown(number)}")
    return meanings[number]


def _plane(name: str, array: Any) -> View:
    """OpenCV does not tell (H, W, 1) from (H, W)."""
    view = view_of(name, array)
    return view_of(name, view.owner[..., 0]) if view.shape[2:] == (1,) else view


def _image(name: str, array: Any) -> View:
    view = _plane(name, array)
    if view.ndim not in (2, 3) or not view.size:
        raise ValueError(f"{name} must be (H, W) or (H, W, C) and not empty, got shape {view.shape}")
    return view


def _destination(dst: Any, image: View, size: tuple[int, ...]) -> Any:
    """Where to write. Like OpenCV, this passes over a `dst` of another shape or type."""
    if dst is None:
        return None
    view = _plane("dst", dst)
    if view.shape != (*size, *image.shape[2:]) or view.dtype != image.dtype:
        return None
    return dst[..., 0] if np.ndim(dst) > view.ndim and not isinstance(dst, list | tuple) else dst


def _scalar(given: Any, image: View) -> list[float]:
    """A `cv::Scalar` for each channel: four numbers, padded with zeros and repeated."""
    entries = (given if options.is_sequence(given) else [0 if given is None else given])[: _SCALAR_LENGTH + 1]
    if len(entries) > _SCALAR_LENGTH:
        raise ValueError(f"borderValue must be one number or up to {_SCALAR_LENGTH}, got {shown(given)}")
    numbers = [options.real("borderValue", entry, finite=False) for entry in entries] + [0.0] * _SCALAR_LENGTH
    if not dtypes.is_float(image.dtype):
        numbers = np.rint(numbers).tolist()
    return [numbers[channel % _SCALAR_LENGTH] for channel in range(math.prod(image.shape[2:]))]


def _positions(map1: Any, map2: Any, method: str, channels: int) -> tuple[tuple[int, ...], Any]:
    """The size of the result, and a map that `xkern.remap` takes."""
    nearest = method == "nearest"

    def as_used(view: View) -> Any:
        if method == "cubic" or channels in _FINELY_SAMPLED_CHANNELS or view.dtype != dtypes.float32:
            return view.owner
        shift = 1.5 * 2**23 / (1 if nearest else INTER_TAB_SIZE)  # floats of this size lie one such step apart
        return elemwise("sub", elemwise("add", view.owner, shift), shift)

    first, second = _image("map1", map1), None if map2 is None else _plane("map2", map2)
    size = first.shape[:2]
    if second is None or not second.size:
        if first.shape[2:] == (2,):
            return size, as_used(first)
    elif first.shape == second.shape == size and first.dtype == second.dtype and dtypes.is_float(first.dtype):
        return size, (as_used(first), as_used(second))
    elif (first.shape, first.dtype, second.shape) == ((*size, 2), dtypes.int16, size):
        if second.dtype in (dtypes.uint16, dtypes.int16):
            return size, _from_fixed_point(first.owner, second.owner, nearest)
    got = " and ".join("None" if each is None else f"{each.dtype} {each.shape}" for each in (first, second))
    raise ValueError(
        "map1 and map2 must be (H, W) floats of one type, or (H, W, 2) and None, or int16 (H, W, 2) and uint16 (H, W), "
        f"got {got}"
    )


def _from_fixed_point(whole: Any, fractions: Any, nearest: bool) -> tuple[Any, Any]:
    """The low bits of `fractions` count thirty-seconds of a pixel along x, and the next ones along y."""

    def position(axis: int, bits: Any) -> Any:
        steps, unit = elemwise("mod", bits, INTER_TAB_SIZE), 1 / INTER_TAB_SIZE
        if nearest:  # here a half goes up
            steps, unit = elemwise("shr", steps, INTER_BITS - 1), 1
        return elemwise("add", whole[..., axis], elemwise("mul", steps, np.float32(unit)))

    return position(0, fractions), position(1, elemwise("shr", fractions, INTER_BITS))


def _size_and_factors(
    src_size: tuple[int, ...], dsize: Any, fx: Any, fy: Any
) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """Both with the height first."""
    if dsize is not None and not (options.is_sequence(dsize) and len(dsize[:3]) == 2):
        raise TypeError(f"dsize must be (width, height) or None, got {shown(dsize)}")
    size = (0, 0) if dsize is None else options.integers("dsize", dsize, least=0)[::-1]
    if all(size):  # the cap only keeps a factor finite: a result of that size is refused
        return size, tuple([min(after, 2**63) / before for before, after in zip(src_size, size, strict=True)])
    factors = options.real("fy", fy), options.real("fx", fx)
    size = tuple([round(min(max(n * factor, 0), 2.0**63)) for n, factor in zip(src_size, factors, strict=True)])
    if not all(size):
        raise ValueError(f"without a dsize, fx and fy must leave at least one pixel of {src_size}, got {fx} and {fy}")
    return size, factors
