"""Pillow's `Image.resize`, with exactly its pixels, for images and for arrays on any device."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, SupportsFloat, SupportsIndex, TypeVar

import numpy as np

from xkern import post
from xkern.core import checks, images
from xkern.core.checks import shown
from xkern.core.dtypes import uint8, uint16
from xkern.core.errors import add_name, named
from xkern.formulas.pillow import KERNELS, wide_rule
from xkern.ops.apply import apply_or_replay
from xkern.ops.binding import pinned
from xkern.ops.pillow import LONGEST_SIDE, AsPillow, Pictures, Window, check_bytes, read_window
from xkern.ops.primitive import Inputs, Numbers, Result, Types
from xkern.ops.resizing import ResizeByRule, RuleOptions
from xkern.plans.pillow_operations import Picture, Span, is_rows_first, single, whole_span
from xkern.plans.post import NO_POST_OPS, PostOps

if TYPE_CHECKING:
    from PIL.Image import Image

__all__ = ["BICUBIC", "BILINEAR", "BOX", "HAMMING", "LANCZOS", "NEAREST", "resize"]

NEAREST, LANCZOS, BILINEAR, BICUBIC, BOX, HAMMING = range(6)
_NAMES = dict(enumerate(KERNELS))
_NEWER_FILTERS = {6: "MKS2013", 7: "MKS2021"}
_TIES_AWAY = PostOps([post.eltwise("linear", 1 + 2.0**-50, 0)])  # from 0, when the sum is then rounded

ImageT = TypeVar("ImageT")
Box = Sequence[SupportsFloat]


class _Options(NamedTuple):
    interpolation: str
    has_alpha: bool | None  # None for an array, which has if it has two channels or four
    is_padded: bool  # the result's pixels have four bytes, for three channels


class _Numbers(NamedTuple):
    size: Sequence[SupportsIndex]
    box: Box | None
    window: Sequence[int] | None


class _Resize(AsPillow[_Options]):
    name, inputs = "pillow.resize", ("image",)
    options_type, numbers_type = _Options, _Numbers

    @classmethod
    def form(cls, inputs: Inputs, numbers: Numbers) -> tuple[int, ...]:
        return tuple(inputs[0].shape[2:])

    def __init__(self, options: _Options, types: Types) -> None:
        check_bytes("image", *types.arrays[0][:2])
        has_alpha = types.form in ((2,), (4,)) if options.has_alpha is None else options.has_alpha
        self._interpolation, self._pixel = options.interpolation, (4,) if options.is_padded else types.form
        self.premultiplies = has_alpha and options.interpolation != "nearest"

    def measure(self, inputs: Inputs, numbers: Numbers) -> tuple[Sequence[Result], Pictures]:
        size, box, window = numbers
        picture = _picture(window[:2] if window else inputs[0].shape[:2], _checked_size(size), box)
        rows, columns, _ = picture = Window(*window).moved(picture) if window else picture
        # An empty box at the far edge picks nothing. A box filter has no taps there either, and gives the same zeros.
        is_beyond = self._interpolation == "nearest" and (rows.low == rows.source or columns.low == columns.source)
        result = (rows.count, columns.count, *self._pixel), uint8, None  # type: ignore[misc]
        return (result,), Pictures("box" if is_beyond else self._interpolation, (picture,))


class _ResizeWide(ResizeByRule):
    name = _Resize.name


@functools.cache
def _options(interpolation: str, has_alpha: bool | None, is_padded: bool) -> _Options:
    return pinned(_Options(interpolation, has_alpha, is_padded))


@functools.cache
def _options_of_mode(interpolation: str, mode: str) -> _Options | None:
    """Returns None for a mode whose samples are not bytes."""
    if images.stored_as(mode)[0] != uint8:
        return None
    interpolation = "nearest" if mode in ("1", "P", "PA") else interpolation
    is_padded = mode in ("RGB", "YCbCr", "LAB", "HSV") and interpolation != "nearest"  # which moves whole words
    return _options(interpolation, images.has_alpha(mode), is_padded)


def _checked_size(size: object) -> tuple[int, int]:
    if type(size) is tuple and len(size) == 2:
        width, height = size
        if type(width) is int is type(height) and 0 < width <= LONGEST_SIDE and 0 < height <= LONGEST_SIDE:
            return size  # as nearly all are, and a small call has time for no more
    if not checks.is_sequence(size) or len(size) != 2:  # type: ignore[arg-type]
        raise TypeError(f"size must be (width, height), got {shown(size)}")
    width, height = checks.integers("size", size, 2, least=1)
    if max(width, height) > LONGEST_SIDE:
        raise ValueError(f"size must fit in 32 bits, got {shown(size)}")
    return width, height


def _picture(source: Sequence[int], size: tuple[int, int], box: Box | None) -> Picture:
    """`source` has the height first, and `size` the width."""
    height, width = source
    if not (height and width):
        raise ValueError(f"image must have pixels, got a width of {width} and a height of {height}")
    if box is not None and (not checks.is_sequence(box) or len(box) != 4):
        raise TypeError(f"box must be (left, top, right, bottom), got {shown(box)}")
    edges = (0, 0, width, height) if box is None else [checks.real("each entry of box", each) for each in box]
    left, top, right, bottom = [single(min(max(each, -1), 2.0**63)) for each in edges]
    if not (0 <= left <= right <= single(width) and 0 <= top <= bottom <= single(height)):
        raise ValueError(f"box must be (left, top, right, bottom) within (0, 0, {width}, {height}), got {shown(box)}")
    rows, columns = whole_span(height, size[1], top, bottom), whole_span(width, size[0], left, right)
    return Picture(rows, columns, is_rows_first(source, size[::-1]))


def _named_picture(source: tuple[int, int], size: tuple[int, int], box: Box | None = None) -> Picture:
    """Both sizes have the width first."""
    with named(_Resize.name):
        return _picture(source[::-1], size, box)


_whole_picture = functools.lru_cache(maxsize=64)(_named_picture)


def _interpolation(resample: object) -> str:
    is_plain = isinstance(resample, int)
    number = resample if is_plain else BICUBIC if resample is None else checks.integer("resample", resample)
    if number in _NEWER_FILTERS:
        raise NotImplementedError(f"the filter {_NEWER_FILTERS[number]} is not among the six that xkern has")
    if number not in _NAMES:
        raise ValueError(f"resample must be one of {', '.join(__all__[:-1])}, got {shown(resample)}")
    return _NAMES[number]


@functools.cache
def _wide_options(interpolation: str, is_exact: bool) -> RuleOptions:
    return pinned(
        RuleOptions(wide_rule(interpolation, is_exact), "HW", post_ops=_TIES_AWAY if is_exact else NO_POST_OPS)
    )


def _wide_pass(samples: np.ndarray, options: RuleOptions, rows: Span, columns: Span, out: object = None) -> np.ndarray:
    numbers = (rows.count, columns.count), ((rows.low, rows.scale), (columns.low, columns.scale))
    return apply_or_replay(_ResizeWide, options, (samples,), numbers, out)


def _resize_wide(samples: np.ndarray, interpolation: str, picture: Picture, out: np.ndarray) -> None:
    """Resizes samples of 16 or 32 bits. Integers are rounded and clipped between the passes."""
    rows, columns, rows_first = picture
    if samples.dtype.kind != "f" and interpolation != "nearest":
        # A level that is lost here could grow to two in the second pass.
        first = (rows, _kept(columns.source)) if rows_first else (_kept(rows.source), columns)
        samples = _wide_pass(samples, _wide_options(interpolation, True), *first)
        rows, columns = (_kept(rows.count), columns) if rows_first else (rows, _kept(columns.count))
    if out.dtype.isnative:
        _wide_pass(samples, _wide_options(interpolation, False), rows, columns, out)
    else:
        out[...] = _wide_pass(samples, _wide_options(interpolation, False), rows, columns)


def _kept(length: int) -> Span:
    return Span(length, 0, 1, length)


def _resize_image(image: "Image", size: tuple[int, int], interpolation: str, box: Box | None) -> "Image":
    pixels, mode = images.lent(image), image.mode
    _held, window, options = image.im, None, _options_of_mode(interpolation, mode)
    if pixels is None or options is None or box is not None:  # a box is checked before any memory is taken
        picture = _whole_picture(image.size, size) if box is None else _named_picture(image.size, size, box)
    is_wide = options is None and (interpolation != "nearest" or images.stored_as(mode)[0].itemsize == uint16.itemsize)
    result, own = images.blank_like(image, size)
    out = room = images.room_for(mode, size) if own is None else own
    if is_wide:
        _resize_wide(images.as_array(image) if pixels is None else pixels, interpolation, picture, out)
    else:
        if pixels is None:
            pixels, window = read_window(image, picture, interpolation)
        if options is None:  # samples of four bytes are picked as pixels of that many channels
            options, pixels, out = _options("nearest", False, False), *(x[..., None].view(uint8) for x in (pixels, out))
        apply_or_replay(_Resize, options, (pixels[..., :3] if options.is_padded else pixels,), (size, box, window), out)
    if own is None:
        images.fill(result, room)
    return result


def resize(
    image: ImageT, size: Sequence[SupportsIndex], resample: SupportsIndex | None = None, box: Box | None = None
) -> ImageT:
    """Returns what `image.resize(size, resample, box)` does in Pillow 13.1. `size` is (width, height).

    A uint8 array of any kind, (H, W) or (H, W, 1 to 4), is taken as `Image.fromarray` would take it, and gives its own
    kind. So one with two or four channels has alpha.
    """
    try:
        size, interpolation = _checked_size(size), _interpolation(resample)
    except Exception as error:  # `named` would take a tenth of a small call
        add_name(_Resize.name, error)
        raise
    # Pillow copies an image that keeps its size, which spares it the rounding of its alpha.
    is_whole = box is None or (type(box) is tuple and box == (0, 0, *size))
    if images.is_image(image):
        return image.copy() if is_whole and image.size == size else _resize_image(image, size, interpolation, box)
    is_kept = is_whole and tuple(getattr(image, "shape", ()))[1::-1] == size
    options = _options("nearest" if is_kept else interpolation, None, False)
    return apply_or_replay(_Resize, options, (image,), (size, box, None))
