"""Resizing bytes to the very pixels that Pillow gives."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xkern.core import images
from xkern.core.dtypes import DType, uint8
from xkern.core.view import Operand, Slot, View, as_view
from xkern.ops import backends
from xkern.ops.driver_calls import OUT, DriverCalls
from xkern.ops.primitive import HostRun, Inputs, OptionsT, Outs, Primitive, Shape
from xkern.plans.backend import Fetch, Operation
from xkern.plans.pillow_operations import Picture, ResizePixels, reach

if TYPE_CHECKING:
    from PIL.Image import Image

LONGEST_SIDE = 2**31 - 1


class Pictures(NamedTuple):
    """What `measure` finds."""

    interpolation: str
    each: tuple[Picture, ...]
    normalisation: bytes = b""  # of a `ResizePixels`


class AsPillow(Primitive[OptionsT, Pictures]):
    """Its inputs are images of bytes, (H, W) or (H, W, C). The result is one such image, or a batch of values."""

    premultiplies = False

    def sources(self, inputs: Inputs) -> list[Operand]:
        """Returns the channels that are resized."""
        return inputs

    def as_batch(self, out: Operand) -> Operand:
        """Returns the result with the axes (N, H, W, C)."""
        image = _with_channels(as_view(out))
        return image.restride((1, *image.shape), (0, *image.strides))

    def on_host(self, outs: Outs, sizes: Pictures) -> HostRun | None:
        with backends.importing:
            from xkern.cpu.pillow import driver

        bound, details = driver.bind(sizes.interpolation, self.premultiplies, outs[0].dtype), driver.details(sizes.each)
        if not sizes.normalisation:
            return DriverCalls((bound, (OUT, [*map(Slot, range(1, 1 + len(sizes.each)))], details, None)))
        numbers = np.frombuffer(sizes.normalisation)
        return lambda outs, inputs: bound.run((self.as_batch(outs[0]), self.sources(inputs), details, numbers))

    def operations(self, fetch: Fetch, outs: Sequence[View], inputs: Inputs, sizes: Pictures) -> Iterator[Operation]:
        out, sources = as_view(self.as_batch(outs[0])), [_with_channels(as_view(each)) for each in self.sources(inputs)]
        numbers = np.frombuffer(sizes.normalisation) if sizes.normalisation else None
        yield ResizePixels(sizes.interpolation, self.premultiplies, sizes.each, sources, out, numbers)


def _with_channels(image: View) -> View:
    return image if image.ndim == 3 else image.restride((*image.shape, 1), (*image.strides, 1))


def check_bytes(name: str, dtype: DType, shape: Shape) -> None:
    if dtype != uint8:
        raise TypeError(f"{name} must be a Pillow image or an array of uint8, got {dtype}")
    if len(shape) != 2 and not (len(shape) == 3 and 1 <= shape[2] <= 4):
        advice = "; move its channels last" if len(shape) == 3 and 1 <= shape[0] <= 4 else ""
        raise ValueError(f"{name} must have the shape (H, W) or (H, W, 1 to 4), got {shape}{advice}")


class Window(NamedTuple):
    """An array that is a part of an image of this size."""

    height: int
    width: int
    top: int
    left: int

    def moved(self, picture: Picture) -> Picture:
        rows, columns, rows_first = picture
        return Picture(rows._replace(first_sample=self.top), columns._replace(first_sample=self.left), rows_first)


def read_window(image: "Image", picture: Picture, interpolation: str) -> tuple[np.ndarray, tuple[int, ...]]:
    """Copies what is read of an image that Pillow cannot lend. Returns that, and the numbers of its `Window`."""
    region = (top, _), (left, _) = reach(picture.rows, interpolation), reach(picture.columns, interpolation)
    return images.copied(image, region), (image.height, image.width, top, left)
