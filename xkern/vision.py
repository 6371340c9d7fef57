"""From photographs to the batch that a vision model takes, with the pixels that Pillow would give it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, SupportsIndex, TypeAlias, get_args

import numpy as np

from xkern.core import checks, dtypes
from xkern.core import images as pillow_images
from xkern.core.checks import shown
from xkern.core.dtypes import DType, uint8
from xkern.core.errors import named
from xkern.core.hints import Array, Device, Integers, Reals
from xkern.core.view import Operand, as_view
from xkern.formulas.pillow import KERNELS
from xkern.ops.apply import apply
from xkern.ops.pillow import LONGEST_SIDE, AsPillow, Pictures, Window, check_bytes, read_window
from xkern.ops.primitive import Inputs, Numbers, Result, Types
from xkern.plans.pillow_operations import Picture, Span, is_rows_first, single

if TYPE_CHECKING:
    from PIL.Image import Image

__all__ = ["placement", "preprocess"]

Fit: TypeAlias = Literal["stretch", "crop", "pad"]
Placement: TypeAlias = tuple[int, int, int, int]

_FILTER_NAMES = {"linear": "bilinear", "cubic": "bicubic"}  # `checks.choice` gives xkern's own spelling
_RGB_MODES = "L", "LA", "RGB", "RGBA", "RGBX"  # whose conversion to RGB only repeats or drops bands
_TO_UNIT = 1 / 255


class _Framing(NamedTuple):
    """How an image is fitted into a result of this height and width."""

    height: int
    width: int
    fit: str
    shorter: int | None

    def place(self, rows: int, columns: int) -> Placement:
        height, width, fit, shorter = self
        if not (rows and columns):
            raise ValueError(f"an image must have pixels, got a height of {rows} and a width of {columns}")
        if fit == "stretch":
            return height, width, 0, 0
        if fit == "pad":
            ratio = min(height / rows, width / columns)
            rows, columns = max(round(rows * ratio), 1), max(round(columns * ratio), 1)
            return rows, columns, (height - rows) // 2, (width - columns) // 2
        short = min(rows, columns)
        shorter = shorter or max(-(-height * short // rows), -(-width * short // columns))
        resized = shorter * rows // short, shorter * columns // short
        if resized[0] < height or resized[1] < width or max(resized) > LONGEST_SIDE:
            raise ValueError(
                f"a shorter side of {shorter} makes an image of {(rows, columns)} into {resized}, "
                f"from which the size {(height, width)} cannot be cut"
            )
        return *resized, -round((resized[0] - height) / 2), -round((resized[1] - width) / 2)

    def picture(self, rows: int, columns: int) -> Picture:
        placed, spans = self.place(rows, columns), []
        for source, resized, start, length in zip((rows, columns), placed, placed[2:], self[:2], strict=False):
            scale = single(source) / resized
            spans.append(Span(source, 0, scale, min(resized, length), max(-start, 0), max(start, 0)))
        return Picture(spans[0], spans[1], is_rows_first((rows, columns), placed))


def _framing(size: object, fit: object, shorter: object) -> _Framing:
    (height, width), fit = checks.integers("size", size, 2, least=1), checks.choice("fit", fit, get_args(Fit))
    if shorter is not None and fit != "crop":
        raise ValueError(f"shorter needs fit 'crop', got {fit!r}")
    if max(height, width) > LONGEST_SIDE:
        raise ValueError(f"size must fit in 32 bits, got {shown(size)}")
    return _Framing(height, width, fit, None if shorter is None else checks.integer("shorter", shorter, least=1))


def placement(
    image_size: Integers, size: Integers, *, fit: Fit = "stretch", shorter: SupportsIndex | None = None
) -> Placement:
    """Returns the height and width to which `preprocess` resizes an image, and the top and left at which it starts.

    Both sizes are (H, W). A crop starts at negative numbers. So x in the result is (x - left) * W / width in the image.
    """
    with named("placement"):
        return _framing(size, fit, shorter).place(*checks.integers("image_size", image_size, 2, least=1))


class _Options(NamedTuple):
    interpolation: str
    channel_order: str
    out_layout: str
    out_dtype: object


class _Numbers(NamedTuple):
    size: Integers
    fit: str
    shorter: SupportsIndex | None
    mean: Reals
    std: Reals
    scale: float
    fill: Reals
    windows: Sequence[Sequence[int] | None]  # for each input, the numbers of its `Window`


def _interpolation(given: object) -> str:
    return _FILTER_NAMES.get(name := checks.choice("interpolation", given, [*KERNELS, *_FILTER_NAMES]), name)


def _for_each_channel(name: str, given: object) -> tuple[float, ...]:
    listed = given.ravel().tolist() if hasattr(given, "ravel") else given
    numbers = listed if isinstance(listed, tuple | list) else [listed]
    if len(numbers) not in (1, 3):
        raise ValueError(f"{name} must be one number, or one for each of R, G and B, got {shown(given)}")
    return tuple([checks.real(name, each) for each in numbers] * (3 // len(numbers)))


def _normalisation(dtype: DType, mean: object, std: object, scale: object, fill: object) -> bytes:
    """Returns the numbers of a `Normalisation` for each channel."""
    means, stds, fills = map(_for_each_channel, ("mean", "std", "fill"), (mean, std, fill))
    factor = checks.real("scale", scale)
    if dtype == uint8 and (any(means) or stds != (1, 1, 1)):
        raise ValueError("mean and std need an out_dtype that is a float, got uint8")
    if dtype == uint8 and factor not in (1, _TO_UNIT):
        raise ValueError("scale needs an out_dtype that is a float, got uint8")
    if dtype == uint8 and not all(each in range(256) for each in fills):
        raise ValueError(f"fill must be whole numbers from 0 to 255 for a uint8 result, got {shown(fill)}")
    if not all(stds):
        raise ValueError(f"std must not be 0, got {shown(std)}")
    factor = 1.0 if dtype == uint8 else factor
    head = float(dtypes.rounded(factor, dtypes.arithmetic(dtype)))
    return np.array([(head, factor - head, *own) for own in zip(means, stds, fills, strict=True)]).tobytes()


class _Preprocess(AsPillow[_Options]):
    """Its inputs are images, or else one batch of them."""

    name = "preprocess"
    options_type, numbers_type = _Options, _Numbers

    def __init__(self, options: _Options, types: Types) -> None:
        self._interpolation = _interpolation(options.interpolation)
        self._is_reversed = checks.choice("channel_order", options.channel_order, ("rgb", "bgr")) == "bgr"
        self._is_planar = checks.choice("out_layout", options.out_layout, ("nchw", "nhwc")) == "nchw"
        given = dtypes.float32 if options.out_dtype is None else options.out_dtype
        self._dtype = dtypes.parse("out_dtype", given, (*dtypes.FLOATS, uint8))

    @classmethod
    def names(cls, options: _Options, arrays: Sequence[object]) -> Sequence[str]:
        return [f"images[{i}]" for i in range(len(arrays))]

    def measure(self, inputs: Inputs, numbers: Numbers) -> tuple[Sequence[Result], Pictures]:
        size, fit, shorter, mean, std, scale, fill, windows = numbers
        framing, pictures = _framing(size, fit, shorter), []
        normalisation = _normalisation(self._dtype, mean, std, scale, fill)
        for i, (image, window) in enumerate(zip(inputs, windows or [None] * len(inputs), strict=True)):
            count, shape = (1, image.shape) if windows else (image.shape[0], image.shape[1:])
            check_bytes(f"images[{i}]" if windows else "each image", image.dtype, shape)
            picture = framing.picture(*(window or shape)[:2])
            pictures += [Window(*window).moved(picture) if window else picture] * count
        shape = (len(pictures), 3, *framing[:2]) if self._is_planar else (len(pictures), *framing[:2], 3)
        return ((shape, self._dtype, None),), Pictures(self._interpolation, tuple(pictures), normalisation)

    def sources(self, inputs: Inputs) -> list[Operand]:
        if inputs[0].ndim < 4:
            return [self._colours(each) for each in inputs]
        batch = as_view(self._colours(inputs[0]))
        return [batch.restride(batch.shape[1:], batch.strides[1:], i * batch.strides[0]) for i in range(batch.shape[0])]

    def _colours(self, image: Operand) -> Operand:
        """Returns its grey, or its red, green and blue."""
        channels = image.shape[-1] if image.ndim > 2 else 1
        if channels == 1 or (channels == 3 and not self._is_reversed):
            return image
        view, kept = as_view(image), 1 if channels == 2 else 3
        *others, step = view.strides
        first, step = (2 * step, -step) if self._is_reversed and kept == 3 else (0, step)
        return view.restride((*view.shape[:-1], kept), (*others, step), first)

    def as_batch(self, out: Operand) -> Operand:
        return out.transpose((0, 2, 3, 1)) if self._is_planar else out


def _read(image: "Image", options: _Options, framing: tuple[object, ...]) -> tuple[np.ndarray, Sequence[int] | None]:
    """Returns the grey of an image, or its colours in the arrays' order. If they are a part, also its `Window`."""
    pixels, window = pillow_images.lent(image), None
    if pixels is None:
        picture = _framing(*framing).picture(image.height, image.width)
        pixels, window = read_window(image, picture, _interpolation(options.interpolation))
    if image.mode in ("L", "LA"):
        return pixels if pixels.ndim == 2 else pixels[..., 0], window
    return pixels[..., 2::-1] if str(options.channel_order).lower() == "bgr" else pixels[..., :3], window


def preprocess(
    images: "Sequence[Image | Array] | Image | Array",
    size: Integers,
    *,
    fit: Fit = "stretch",
    shorter: SupportsIndex | None = None,
    interpolation: Literal["nearest", "box", "bilinear", "hamming", "bicubic", "lanczos"] = "bilinear",
    mean: Reals = 0,
    std: Reals = 1,
    scale: float = _TO_UNIT,
    channel_order: Literal["rgb", "bgr"] = "rgb",
    fill: Reals = 0,
    out_layout: Literal["NCHW", "NHWC"] = "NCHW",
    out_dtype: object = "float32",
    out: object = None,
    device: Device = None,
) -> Array:
    """Resizes Pillow images or uint8 arrays of any sizes into one RGB batch of `size`, which is (H, W).

    Each value is (v·scale − mean) / std, where v is what Pillow's `convert("RGB")` and `resize` give. `fit` is
    "stretch"; "crop", which resizes to a `shorter` side and cuts out the centre; or "pad", which centres the whole
    image on `fill`. `channel_order` describes the arrays.
    """
    options = _Options(interpolation, channel_order, out_layout, out_dtype)
    numbers = size, fit, shorter, mean, std, scale, fill
    is_listed = isinstance(images, Sequence) and not isinstance(images, str | bytes)
    if len(getattr(images, "shape", ())) == 4 or (is_listed and not images):
        batch = np.empty((0, 1, 1, 1), uint8) if is_listed else images
        return apply(_Preprocess, options, (batch,), (*numbers, ()), out, device)
    arrays, held = list(images) if isinstance(images, Sequence) and is_listed else [images], []
    windows: list[Sequence[int] | None] = [None] * len(arrays)
    with named(_Preprocess.name):
        for i, each in enumerate(arrays):
            if pillow_images.is_image(each):
                image = each if each.mode in _RGB_MODES else each.convert("RGB")
                arrays[i], windows[i] = _read(image, options, numbers[:3])
                held.append(image.im)
    return apply(_Preprocess, options, arrays, (*numbers, windows), out, device)
