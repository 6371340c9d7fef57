"""What `cv2.remap` and the warps share: their options, and when OpenCV samples at coarse positions."""

import functools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from xkern.compat.cv2 import _arguments as arguments
from xkern.compat.cv2 import _constants as cv
from xkern.core import checks, dtypes
from xkern.core.checks import shown
from xkern.core.dtypes import DType
from xkern.ops.binding import pinned
from xkern.ops.primitive import Shape
from xkern.ops.sampling import Options

_INTERPOLATIONS = {
    cv.INTER_NEAREST: "nearest",
    cv.INTER_LINEAR: "linear",
    cv.INTER_CUBIC: "cubic",
    cv.INTER_AREA: "area",
    cv.INTER_LANCZOS4: "lanczos4",
}
_SCALAR_LENGTH = 4
_PLAIN_NUMBERS = frozenset([int, float])
# Other images OpenCV 5 still samples by its older code, which first rounds positions to a fixed point.
_FINE_CHANNELS = ((), (3,), (4,))
_FINE_TYPES = {
    "nearest": (dtypes.uint8, dtypes.uint16, dtypes.int16, dtypes.float32),
    # OpenCV takes neither int8 nor 16-bit floats, so nothing is gained by rounding for them.
    "linear": (dtypes.uint8, dtypes.uint16, dtypes.float32, dtypes.int8, dtypes.float16, dtypes.bfloat16),
}


# xkern's options, and the steps of a pixel to which OpenCV rounds positions, or 0 if it does not.
Translation: TypeAlias = tuple[Options, int]


def translate(
    name: str, interpolation: int, borderMode: object, hint: object, is_relative: bool, dtype: DType, channels: Shape
) -> Translation:
    """`name` is what messages call the interpolation, and `channels` is what follows the image's height and width."""
    if type(borderMode) is not int or type(hint) is not int:
        borderMode = arguments.integer("borderMode", borderMode, cv.BORDER_CONSTANT)
        hint = arguments.integer("hint", hint, cv.ALGO_HINT_DEFAULT)
    return _translate(name, interpolation, borderMode, hint, is_relative, dtype, channels)


@functools.lru_cache(maxsize=256)
def _translate(
    name: str, interpolation: int, borderMode: int, hint: int, is_relative: bool, dtype: DType, channels: Shape
) -> Translation:
    method = arguments.flag(name, interpolation, 0, "INTER", _INTERPOLATIONS).replace("area", "linear")
    if method != "nearest":
        dtypes.require(f"the dtype of src, for {method} interpolation,", dtype, arguments.BLENDED)
    arguments.flag("hint", hint, 0, "ALGO_HINT", arguments.HINTS)
    options = _options(
        method, arguments.flag("borderMode", borderMode, 0, "BORDER", arguments.BORDERS), is_relative, bool(channels)
    )
    if method == "cubic" or (channels in _FINE_CHANNELS and dtype in _FINE_TYPES.get(method, ())):
        return options, 0
    return options, 1 if method == "nearest" else cv.INTER_TAB_SIZE


@functools.cache
def _options(method: str, border: str, is_relative: bool, has_channels: bool) -> Options:
    coordinates, layout = "offset" if is_relative else "pixel", "HWC" if has_channels else "HW"
    return pinned(Options(method, border, coordinates, layout=layout, reads_all_taps=True))


def fill_of(given: Any, dtype: DType, channels: Shape) -> int | tuple[float, ...]:
    """Reads a `cv::Scalar`, which is four numbers, padded with zeros and repeated for each channel."""
    if given is None or (type(given) is int and given == 0):
        return 0
    entries: Sequence[Any] = given[: _SCALAR_LENGTH + 1] if checks.is_sequence(given) else [given]
    if len(entries) > _SCALAR_LENGTH:
        raise ValueError(f"borderValue must be one number or up to {_SCALAR_LENGTH}, got {shown(given)}")
    if not _PLAIN_NUMBERS.issuperset(map(type, entries)):
        entries = [checks.real("borderValue", entry, finite=False) for entry in entries]
    return _for_each_channel(tuple(entries), dtype, channels)


@functools.lru_cache(maxsize=64)
def _for_each_channel(entries: tuple[float, ...], dtype: DType, channels: Shape) -> tuple[float, ...]:
    # Adding 0 makes -0 act as the 0 that it equals as a key.
    numbers = [checks.real("borderValue", entry, finite=False) + 0.0 for entry in entries] + [0.0] * _SCALAR_LENGTH
    if not dtypes.is_float(dtype):
        numbers = np.rint(numbers).tolist()
    return tuple([numbers[channel % _SCALAR_LENGTH] for channel in range(math.prod(channels))])
