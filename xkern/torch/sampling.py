"""What remap and warp share. Both are affine in the source, and differ only in their positions: a map or a matrix."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from xkern.core import layouts
from xkern.core.arrays import NUMPY
from xkern.core.checks import shown
from xkern.core.errors import named
from xkern.core.layouts import Layout
from xkern.ops.positions import INDEX, X
from xkern.ops.primitive import Shape
from xkern.ops.sampling import FINISH, Options
from xkern.torch.operators import Arrays, Fields, TorchOperator
from xkern.torch.public import as_tuple

Fill: TypeAlias = float | tuple[float, ...]

_FOR_ADAPTERS = ("domain", "as_scipy", "reads_all_taps", "margin")  # of other libraries


class SamplingOperator(TorchOperator[Options]):
    """One of the three passes of a `family`."""

    first_parameters: ClassVar[str]  # with {} for the name of the positions
    omitted = (*FINISH, *_FOR_ADAPTERS, "coordinates", "samples", "as_torch", "post_ops", "swapped", "size", "window")

    def __init__(self, primitive: Any, family: "Family") -> None:
        self.family, self._positions = family, primitive.positions_type.name
        # The fill is one number, or one for each channel, in either list. Integers may have more digits than a float.
        self.released = (
            f"{self.first_parameters.format(self._positions)}, str interpolation, str border, float[] border_value, "
            f"int[] whole_border_value, str? layout, int? channels, {family.last_parameters}"
        )
        super().__init__(primitive)

    def to_fields(self, fields: Fields, arrays: Arrays) -> Fields:
        fill, alpha = as_tuple(fields["border_value"]), fields["alpha"]
        is_whole = all([isinstance(each, (int, np.integer)) and not isinstance(each, bool) for each in fill])
        return {
            **fields,
            **dict(zip(self.primitive_type.inputs, (arrays[0], *arrays[INDEX + 1 :]), strict=True)),
            self._positions: arrays[X],
            "index": arrays[INDEX],
            "border_value": () if is_whole else fill,
            "whole_border_value": fill if is_whole else (),
            "alpha": False if alpha is None else alpha,
        }

    def from_fields(self, fields: Fields) -> tuple[Fields, Arrays]:
        fill = fields["border_value"] or fields["whole_border_value"]
        fields["border_value"] = fill[0] if len(fill) == 1 else fill
        fields["alpha"] = fields.get("alpha") or None
        first, *others = [fields[name] for name in self.primitive_type.inputs]
        return fields, (first, fields[self._positions], None, None, fields["index"], *others)


class Motion(NamedTuple):
    """A sample for each output pixel, as the positions move along a direction. Both are float64 maps in pixels."""

    positions: Tensor
    velocity: Tensor
    # The derivative of the gradient for the map or matrix. It takes a function that gives the gradient for these
    # positions, and the derivative of that.
    pull_back: Callable[[Callable[[], Tensor], Tensor], Tensor]


class Family(abc.ABC):
    """The passes of remap or of warp. Here and in their rules, `positions` is the map or the matrix."""

    last_parameters: ClassVar[str]
    forward: SamplingOperator
    backward_data: SamplingOperator
    backward_positions: SamplingOperator
    remap: "Family"  # whose passes give the higher derivatives

    @abc.abstractmethod
    def rank(self, positions: Tensor) -> int:
        """Returns the number of spatial axes."""

    @abc.abstractmethod
    def axes_of_one(self, rank: int) -> int:
        """Returns how many axes `positions` has without a leading one."""

    @abc.abstractmethod
    def motions(
        self, positions: Tensor, direction: Tensor, src_size: Shape, size: Shape, options: Options
    ) -> list[Motion]:
        """Returns one for each of the samples that an output pixel averages."""

    def sample(
        self, options: Options, src: Tensor, positions: Tensor, index: Tensor | None, fill: Fill, size: Any
    ) -> Tensor:
        """`size` is the result's, or None for the default."""
        return self.forward(options, (src, positions, None, None, index), (fill, size, None))

    def for_source(
        self,
        options: Options,
        grad: Tensor,
        positions: Tensor,
        index: Tensor | None,
        fill: Fill,
        src_shape: Sequence[int],
    ) -> Tensor:
        return self.backward_data(options, (grad, positions, None, None, index), (fill, (*src_shape,)))

    def for_positions(
        self, options: Options, src: Tensor, positions: Tensor, index: Tensor | None, fill: Fill, grad: Tensor
    ) -> Tensor:
        return self.backward_positions(options, (src, positions, None, None, index, grad), (fill,))

    def source_layout(self, options: Options, src_shape: Sequence[int], positions: Tensor) -> Layout:
        return layouts.resolve(options.layout, "src", tuple(src_shape), self.rank(positions))

    def result_layout(self, options: Options, src_shape: Sequence[int], positions: Tensor) -> Layout:
        layout = self.source_layout(options, src_shape, positions)
        return layout.with_batch() if positions.ndim > self.axes_of_one(self.rank(positions)) else layout


def as_fill(function: str, border_value: Any) -> Fill:
    """Returns a user's `border_value`, of which a single entry serves all channels."""
    if type(border_value) is float or (type(border_value) is int and abs(border_value) < 2**63):
        return border_value
    entries = as_tuple(border_value)
    if any([type(each) is int and not -(2**63) <= each < 2**63 for each in entries]):
        raise ValueError(f"{function}: border_value must fit in 64 bits for torch, got {shown(border_value)}")
    return entries[0] if len(entries) == 1 else entries


def _holds_floats(given: object) -> bool:
    if isinstance(given, (list, tuple)):
        return any([_holds_floats(each) for each in given])
    return isinstance(given, Tensor) and given.is_floating_point()


def as_tensor(function: str, name: str, given: object) -> Tensor:
    """Returns a matrix or an index, which may also be given as a list or a NumPy array."""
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
