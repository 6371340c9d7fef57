"""What `cv2.remap` and the warps share: their options, and when OpenCV samples at coarse positions."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xkern.compat.cv2 import _arguments as arguments
from xkern.compat.cv2 import _constants as cv
from xkern.core import dtypes, options
from xkern.core.dtypes import DType
from xkern.core.options import shown
from xkern.core.view import View
from xkern.ops import remap_direct, remap_operators
from xkern.ops.entry import run
from xkern.plans import remap as plans

AFFINE, PROJECTIVE = (2, 3), (3, 3)
_INTERPOLATIONS = {
    cv.INTER_NEAREST: "nearest",
    cv.INTER_LINEAR: "linear",
    cv.INTER_CUBIC: "cubic",
    cv.INTER_AREA: "area",
    cv.INTER_LANCZOS4: "lanczos4",
}
_BORDERS = {
    cv.BORDER_CONSTANT: "constant",
    cv.BORDER_REPLICATE: "replicate",
    cv.BORDER_REFLECT: "reflect",
    cv.BORDER_WRAP: "wrap",
    cv.BORDER_REFLECT_101: "reflect_101",
}
_HINTS = {cv.ALGO_HINT_DEFAULT: "default", cv.ALGO_HINT_ACCURATE: "accurate", cv.ALGO_HINT_APPROX: "approx"}
_SCALAR_LENGTH = 4
# Other images OpenCV 5 still samples by its older code, which first rounds positions to a fixed point.
_FINE_CHANNELS = ((), (3,), (4,))
_FINE_TYPES = {
    "nearest": (dtypes.uint8, dtypes.uint16, dtypes.int16, dtypes.float32),
    # OpenCV takes neither int8 nor 16-bit floats, so nothing is gained by rounding for them.
    "linear": (dtypes.uint8, dtypes.uint16, dtypes.float32, dtypes.int8, dtypes.float16, dtypes.bfloat16),
}


class Sampler(NamedTuple):
    run: Callable[..., bool]  # of the result, the source, three parts of the positions, and the `rest`
    rest: tuple[Any, ...]
    steps: int | None  # to a pixel, to which positions have to be rounded first


class Options(NamedTuple):
    """As the user gives them, but for the interpolation's other flags."""

    interpolation: int
    borderMode: Any
    borderValue: Any
    hint: Any
    is_relative: bool = False

    def method(self, name: str) -> str:
        method = arguments.flag(name, self.interpolation, 0, "INTER", _INTERPOLATIONS)
        return "linear" if method == "area" else str(method)

    def settings(self, name: str, dtype: DType, channels: tuple[int, ...]) -> plans.Settings:
        """`channels` is what follows the image's height and width in its shape."""
        arguments.flag("hint", self.hint, cv.ALGO_HINT_DEFAULT, "ALGO_HINT", _HINTS)
        return plans.Settings(
            self.method(name),
            arguments.flag("borderMode", self.borderMode, cv.BORDER_CONSTANT, "BORDER", _BORDERS),
            _scalar(self.borderValue, dtype, math.prod(channels)),
            "offset" if self.is_relative else "pixel",
            "HWC" if channels else "HW",
            None,
        )


def _scalar(given: Any, dtype: DType, channels: int) -> tuple[float, ...]:
    """A `cv::Scalar` for each channel: four numbers, padded with zeros and repeated."""
    entries = (given if options.is_sequence(given) else [0 if given is None else given])[: _SCALAR_LENGTH + 1]
    if len(entries) > _SCALAR_LENGTH:
        raise ValueError(f"borderValue must be one number or up to {_SCALAR_LENGTH}, got {shown(given)}")
    # Adding 0 makes -0 act as the 0 that it equals as a key.
    numbers = [options.real("borderValue", entry, finite=False) + 0.0 for entry in entries] + [0.0] * _SCALAR_LENGTH
    if not dtypes.is_float(dtype):
        numbers = np.rint(numbers).tolist()
    return tuple([numbers[channel % _SCALAR_LENGTH] for channel in range(channels)])


def steps_per_pixel(method: str, dtype: DType, channels: tuple[int, ...]) -> int | None:
    """To which OpenCV rounds positions, if it does."""
    if method == "cubic" or (channels in _FINE_CHANNELS and dtype in _FINE_TYPES.get(method, ())):
        return None
    return 1 if method == "nearest" else cv.INTER_TAB_SIZE


def at_map(name: str, image: View, positions: Any, settings: plans.Settings, out: Any) -> Any:
    given = image.owner, positions, settings, None, plans.NO_EXTRAS
    return run(name, plans.describe, given, out, None, remap_direct.remap_directly)


def sampler(dtype: DType, channels: tuple[int, ...], form: Any, given: Options) -> Sampler | None:
    """For the short way, if that suits. `form` is a matrix's shape, or `remap_operators`' name for a float32 map."""
    if dtype not in dtypes.CANONICAL or channels == (1,) or channels[1:]:
        return None
    settings = given.settings("", dtype, channels)
    steps, entry = steps_per_pixel(settings.interpolation, dtype, channels), dtypes.float32
    if steps == 1 and form != AFFINE and not given.is_relative:  # nearest rounds these just so anyway
        steps = None
    if form in (AFFINE, PROJECTIVE):
        form, entry = ("tuple", entry) if steps else (form, dtypes.float64)
    operator, rest = remap_operators.image_sampler(dtype, (1, 1, *channels), form, entry, settings)
    return Sampler(operator.run, rest, steps)
