"""What remap and warp share. Both are affine in the source, and differ only in `where`: a map or a matrix."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from xkern.core import layouts
from xkern.core.arrays import NUMPY
from xkern.core.errors import named
from xkern.core.layouts import Layout
from xkern.plans.remap import Extras
from xkern.torch.operators import Operator
from xkern.torch.registry import as_list, result_type
from xkern.torch.resample_op import with_batch

FINISH = "str? out_layout, ScalarType? out_dtype, Scalar? nodata, float min_valid, bool alpha"
SETTINGS = "str interpolation, str border, float[] border_value, int[] whole_border_value, str? layout, int? channels"


class Finish(NamedTuple):
    """What only the forward pass takes."""

    out_layout: str | None = None
    out_dtype: torch.dtype | None = None
    nodata: Any = None
    min_valid: float = 0.5
    alpha: bool = False

    @property
    def extras(self) -> Extras:
        out_dtype = self.out_dtype and str(self.out_dtype)
        return Extras(self.out_layout, out_dtype, (), self.nodata, self.min_valid, self.alpha or None)


PLAIN = Finish()


def finish_of(
    function: str, out_layout: Any, out_dtype: Any, post_ops: Any, nodata: Any, min_valid: Any, alpha: Any
) -> Finish:
    return Finish(
        out_layout, result_type(function, out_dtype, post_ops), nodata, min_valid, False if alpha is None else alpha
    )


def _holds_floats(given: Any) -> bool:
    if isinstance(given, (list, tuple)):
        return any([_holds_floats(each) for each in given])
    return isinstance(given, Tensor) and given.is_floating_point()


def as_tensor(function: str, name: str, given: Any) -> Tensor:
    """A matrix or an index, which may also be a list or a NumPy array."""
    if isinstance(given, Tensor):
        return given
    if _holds_floats(given):
        raise TypeError(f"{function}: {name} is a list of tensors, whose gradients would be lost; use torch.stack")
    if torch.compiler.is_dynamo_compiling():
        return torch.as_tensor(np.asarray(given))
    with named(function):
        values = NUMPY.view(name, given).to_numpy()
    is_whole = values.dtype.kind in "iu" or (name == "index" and not values.size)
    return torch.from_numpy(np.array(values, bool if values.dtype == bool else np.int64 if is_whole else np.float64))


class Settings(NamedTuple):
    interpolation: str
    border: str
    # One number, or one for each channel, in either list. Integers may have more digits than a float.
    border_value: list[float]
    whole_border_value: list[int]
    layout: str | None
    channels: int | None
    own: tuple[Any, ...]  # remap's or warp's

    @classmethod
    def of(cls, arguments: Sequence[Any]) -> "Settings":
        common = len(cls._fields) - 1
        return cls._make([*arguments[:common], tuple(arguments[common:])])

    @property
    def arguments(self) -> tuple[Any, ...]:
        return *self[:-1], *self.own

    @property
    def fill(self) -> Any:
        numbers = self.border_value or self.whole_border_value
        return numbers[0] if len(numbers) == 1 else tuple(numbers)

    @property
    def unfilled(self) -> "Settings":
        """Those of the part that is linear in the source."""
        return self._replace(border_value=[], whole_border_value=[0])


def fill_lists(border_value: Any) -> tuple[list[Any], list[Any]]:
    """For `Settings`. One list of Scalars would do, but torch's tracer takes none."""
    numbers = as_list(border_value)
    is_whole = all([isinstance(each, (int, np.integer)) and not isinstance(each, bool) for each in numbers])
    return ([], numbers) if is_whole else (numbers, [])


def split(arguments: Sequence[Any]) -> tuple[Finish, Settings]:
    """Of a forward pass, after its tensors."""
    return Finish(*arguments[: len(PLAIN)]), Settings.of(arguments[len(PLAIN) :])


class Motion(NamedTuple):
    """A sample for each output pixel, as `where` moves along a direction. Both tensors are float64 maps in pixels."""

    positions: Tensor
    velocity: Tensor
    # The derivative of the gradient for `where`. It takes a function that gives the gradient for the positions, and the
    # derivative of that.
    pull_back: Callable[[Callable[[], Tensor], Tensor], Tensor]


class Passes(NamedTuple):
    forward: Operator  # of (src, where, index, *finish, *settings)
    backward_data: Operator  # of (grad_out, where, index, src_shape, *settings)
    backward_where: Operator  # of (src, where, index, grad_out, *settings)


class Family(NamedTuple):
    passes: Passes
    remap: Passes
    rank: Callable[[Tensor], int]  # the number of spatial axes, from `where`
    one_axes: Callable[[int], int]  # how many axes `where` has without its K, from that number
    motions: Callable[..., list[Motion]]  # of (where, direction, src_size, size, settings); their samples are averaged

    def source_layout(self, settings: Settings, src_shape: Sequence[int], where: Tensor) -> Layout:
        return layouts.resolve(settings.layout, "src", tuple(src_shape), self.rank(where))

    def result_layout(self, settings: Settings, src_shape: Sequence[int], where: Tensor) -> Layout:
        layout = self.source_layout(settings, src_shape, where)
        return with_batch(layout) if where.ndim > self.one_axes(self.rank(where)) else layout
