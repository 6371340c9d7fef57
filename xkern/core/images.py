"""The memory of Pillow's images, which Pillow lends through the Arrow C interface.

A pixel of several bands takes four bytes. An image over 16 MB lies in several blocks, and cannot be lent.
"""

import ctypes
import functools
import sys
from typing import TYPE_CHECKING, TypeAlias, TypeGuard

import numpy as np

from xkern.core import dtypes, recycling
from xkern.core.dtypes import DType, uint8

if TYPE_CHECKING:
    from PIL.Image import Image

Region: TypeAlias = tuple[tuple[int, int], tuple[int, int]]  # the first and the end of some rows, and of some columns

# By mode: the type of a sample, and the shape of a pixel as it lies in memory. Any other has four bytes.
_STORED: dict[str, tuple[DType, tuple[int, ...]]] = {
    **dict.fromkeys(["1", "L", "P"], (uint8, ())),
    **dict.fromkeys(["I;16", "I;16L", "I;16N"], (dtypes.uint16, ())),
    "I;16B": (np.dtype(">u2"), ()),
    "I": (dtypes.int32, ()),
    "F": (dtypes.float32, ()),
}
_FOUR_BYTES = uint8, (4,)
_MAPPED_MODES = {1: "L", 2: "I;16", 4: "RGBX"}  # by the bytes of a pixel: one that Pillow can lay over a buffer
_NOT_NUMBERS = "1", "P", "PA", "LAB"
_LEAST_SLICED = 1 << 20  # pixels. Fewer are copied in less time than it takes to find the part that is read
_CHILD_COUNT, _BUFFERS, _CHILDREN = 4, 5, 6  # among the words of an ArrowArray

_CAPSULE_POINTER = object.__basicsize__ // 8  # among a capsule's words. Asking Python for it takes five times as long

# All of memory, from the first word that a buffer may begin with.
_BYTES = memoryview((ctypes.c_uint8 * 2**60).from_address(8)).cast("B")
_WORDS = _BYTES.cast("Q")


def is_image(given: object) -> TypeGuard["Image"]:
    return isinstance(given, getattr(sys.modules.get("PIL.Image"), "Image", ()))


def mode_of(given: object) -> str | None:
    return given.mode if is_image(given) else None


def has_alpha(mode: str | None) -> bool:
    """Tells whether the last band is straight alpha."""
    return mode in ("RGBA", "LA")


def stored_as(mode: str) -> tuple[DType, tuple[int, ...]]:
    return _STORED.get(mode, _FOUR_BYTES)


@functools.cache
def version() -> tuple[int, ...]:
    return tuple(map(int, sys.modules["PIL"].__version__.split(".")[:2]))


def _address(core: object) -> int:
    """Returns that of the first pixel, which holds for as long as the `core` of an image lives."""
    capsule = core.__arrow_c_array__()  # type: ignore[attr-defined]
    array = _WORDS[(id(capsule) >> 3) - 1 + _CAPSULE_POINTER] - 8 >> 3
    if _WORDS[array + _CHILD_COUNT]:
        array = _WORDS[_WORDS[array + _CHILDREN] - 8 >> 3] - 8 >> 3
    return _WORDS[_WORDS[array + _BUFFERS] >> 3]  # the second, after that of the nulls


def lent(image: "Image") -> np.ndarray | None:
    """Returns the pixels as they lie, if Pillow can lend them. The caller must hold `image.im` while it uses them."""
    image.load()
    return _lent_as_loaded(image)


def _lent_as_loaded(image: "Image") -> np.ndarray | None:
    width, height = image.size
    if version() < (13, 0):  # which crashes on borrowed memory, and takes no notice of gaps between rows
        if version() < (11, 2) or image.readonly or sys.modules["PIL.Image"].core.get_alignment() > 1:
            return None
    if not (width and height):
        return None
    try:
        address = _address(image.im)
    except ValueError:  # Pillow's refusal of rows that lie apart, which it has no way to ask about
        return None
    dtype, pixel = _STORED.get(image.mode, _FOUR_BYTES)
    return np.ndarray((height, width, *pixel), dtype, _BYTES, address - 8)


def room_for(mode: str, size: tuple[int, int]) -> np.ndarray:
    """Returns an unwritten array for the pixels of an image of this width and height, as they would lie."""
    dtype, pixel = stored_as(mode)
    return recycling.empty((size[1], size[0], *pixel), dtype)


def _laid_over(pixels: np.ndarray) -> "Image":
    mode = _MAPPED_MODES[pixels.strides[1]]
    return sys.modules["PIL.Image"].frombuffer(mode, pixels.shape[1::-1], pixels, "raw", mode, 0, 1)


def copied(image: "Image", region: Region) -> np.ndarray:
    """Returns a copy of some of the pixels of a loaded image, as they would lie."""
    (top, bottom), (left, right) = region
    pixels = room_for(image.mode, (right - left, bottom - top))
    if pixels.size:
        _laid_over(pixels).im.paste(image.im, (-left, -top, image.width - left, image.height - top))
    return pixels


def fill(image: "Image", pixels: np.ndarray) -> None:
    """Copies pixels into an image that cannot lend its own."""
    image.im.paste(_laid_over(pixels).im, (0, 0, *image.size))


def blank_like(image: "Image", size: tuple[int, int]) -> tuple["Image", np.ndarray | None]:
    """Returns a new image of this width and height, with the other's mode, palette and `info`, and what it lends."""
    if image.mode in ("P", "PA"):
        result = image._new(image.im.crop((-size[0], -size[1], 0, 0)))  # of no pixel, but with the palette
    else:
        result = image._new(sys.modules["PIL.Image"].core.new(image.mode, size))
    if (pixels := _lent_as_loaded(result)) is not None and pixels.nbytes >= recycling.LEAST_ADVISED_BYTES:
        recycling.prefer_huge_pages(pixels.ctypes.data, pixels.nbytes)
    return result, pixels


def bands(image: "Image", pixels: np.ndarray) -> np.ndarray:
    """Leaves out the bytes of a pixel that hold no band."""
    count = len(image.getbands())
    return pixels[..., ::3] if count == 2 else pixels[..., :3] if count == 3 else pixels


def as_array(image: "Image") -> np.ndarray:
    """Returns what `np.asarray` does, but over the image's own memory if that can be lent."""
    if image.mode in ("1", "LAB"):  # whose bytes NumPy is given otherwise than they lie
        return np.asarray(image)
    if (pixels := lent(image)) is None:
        return bands(image, copied(image, ((0, image.height), (0, image.width))))
    pixels.flags.writeable = False
    return bands(image, np.asarray(_Kept(pixels, image.im)))


class _Kept:
    """Lent pixels, with the core of their image."""

    def __init__(self, pixels: np.ndarray, core: object) -> None:
        self.__array_struct__, self._core = pixels.__array_struct__, core


class Sliced:
    """An image that cannot be lent, as a store of which only a part need be copied."""

    def __init__(self, image: "Image") -> None:
        self._image, count = image, len(image.getbands())
        self.shape = (image.height, image.width, count)[: 2 + (count > 1)]

    def __getitem__(self, box: tuple[slice, ...]) -> np.ndarray:
        rows, columns = ((each.start, each.stop) for each in box[:2])
        return bands(self._image, copied(self._image, (rows, columns)))[:, :, *box[2:]]


def is_worth_slicing(given: object) -> TypeGuard["Image"]:
    """Tells whether this is a large image of plain numbers that cannot be lent."""
    is_large = is_image(given) and given.width * given.height >= _LEAST_SLICED and given.mode not in _NOT_NUMBERS
    return is_large and lent(given) is None
