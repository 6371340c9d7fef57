"""The three passes of remap and of warp as operators of torch."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from xkern.core.arrays import NUMPY, Order
from xkern.core.checks import shown
from xkern.core.errors import named
from xkern.ops.positions import INDEX, X
from xkern.ops.sampling import FINISH, Options
from xkern.rules import sampling_passes as passes
from xkern.rules.operators import Arrays
from xkern.rules.sampling import Family, Fill
from xkern.torch.operators import Fields, TorchOperator
from xkern.torch.public import as_tuple

_FOR_ADAPTERS = ("domain", "as_scipy", "reads_all_taps", "margin", "most_samples")  # of other libraries
_TENSORS = "Tensor {}, Tensor? index"
_LAST_PARAMETERS = {"map_xy": "str coordinates, bool as_torch", "matrix": "int samples, SymInt[]? size"}


class SamplingOperator(TorchOperator[Options], passes.Pass):
    first_parameters: ClassVar[str]  # with {} for the name of the positions
    omitted = (*FINISH, *_FOR_ADAPTERS, "coordinates", "samples", "as_torch", "post_ops", "swapped", "size", "window")

    def __init__(self, primitive: Any, family: Family) -> None:
        self.family, self._positions = family, primitive.positions_type.name
        # The fill is one number, or one for each channel, in either list. Integers may have more digits than a float.
        self.released = (
            f"{self.first_parameters.format(self._positions)}, str interpolation, str border, float[] border_value, "
            f"int[] whole_border_value, str? layout, int? channels, {_LAST_PARAMETERS[self._positions]}"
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


class Forward(SamplingOperator, passes.Forward):
    first_parameters = (
        f"Tensor src, {_TENSORS}, str? out_layout, ScalarType? out_dtype, Scalar? nodata, float min_valid, bool alpha"
    )


class BackwardData(SamplingOperator, passes.BackwardData):
    first_parameters = f"Tensor grad_out, {_TENSORS}, SymInt[] src_shape"


class BackwardPositions(SamplingOperator, passes.BackwardPositions):
    first_parameters = f"Tensor src, {_TENSORS}, Tensor grad_out"

    def order(self, options: Options, arrays: Arrays) -> Order:
        return None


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
