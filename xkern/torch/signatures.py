"""An operator's parameters: where its tensors stand, and which arguments fit."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from xkern.core import options


def _tensor(name: str, given: Any) -> Tensor:
    if not isinstance(given, Tensor):
        raise TypeError(f"{name} must be a torch tensor, got {options.shown(given)}")
    return given


def _string(name: str, given: Any) -> str:
    if not isinstance(given, str):
        raise TypeError(f"{name} must be a string, got {options.shown(given)}")
    return given


def _plain(name: str, given: Any) -> Any:
    """torch's functions take a tensor of one element for a number."""
    if not isinstance(given, Tensor) or given.numel() != 1:
        return given
    if given.requires_grad or torch.autograd.forward_ad.unpack_dual(given).tangent is not None:
        raise TypeError(f"{name} has no derivative; give a number, or detach() it")
    return given.item()


def integer(name: str, given: Any) -> int:
    if type(given) is not int and not isinstance(given, torch.SymInt):
        given = options.integer(name, _plain(name, given))
    if type(given) is int and not torch.compiler.is_dynamo_compiling() and not -(2**63) <= given < 2**63:
        raise ValueError(f"{name} must fit in 64 bits for torch, got {options.shown(given)}")
    return given


def real(name: str, given: Any) -> float:
    if type(given) is int and -(2**63) <= given < 2**63:
        return float(given)
    if type(given) is float or isinstance(given, (torch.SymFloat, torch.SymInt)):
        return given
    return options.real(name, _plain(name, given), finite=False)


def _number(name: str, given: Any) -> Any:
    """An integer stays one, since it may have more digits than a float."""
    given = _plain(name, given)
    if isinstance(given, (bool, np.bool_)):
        return bool(given)
    if not isinstance(given, (int, np.integer)):
        return real(name, given)
    return int(given) if 2**63 <= int(given) < 2**64 else integer(name, given)  # torch's scalars may be unsigned


_CONVERTERS: dict[str, Callable[[str, Any], Any]] = {
    "TensorType": _tensor,
    "StringType": _string,
    "BoolType": options.flag,
    "IntType": integer,
    "SymIntType": integer,
    "FloatType": real,
    "NumberType": _number,
    "ScalarTypeType": lambda name, given: given,
}


class _Parameter(NamedTuple):
    name: str
    convert: Callable[[str, Any], Any]
    is_optional: bool
    is_list: bool


def _parameter(name: str, annotation: Any) -> _Parameter:
    wrappers = []
    while annotation.kind() in ("OptionalType", "ListType"):
        wrappers.append(annotation.kind())
        annotation = annotation.getElementType()
    return _Parameter(name, _CONVERTERS[annotation.kind()], "OptionalType" in wrappers, "ListType" in wrappers)


class Signature:
    def __init__(self, schema: torch.FunctionSchema) -> None:
        self._parameters = [_parameter(each.name, each.real_type) for each in schema.arguments]
        self.names = [each.name for each in self._parameters]
        self._defaults = tuple([each.default_value for each in schema.arguments])
        self._tensors = [(i, each.is_list) for i, each in enumerate(self._parameters) if each.convert is _tensor]
        self.gives_list = schema.returns[0].type.kind() == "ListType"
        if not any(is_list for _, is_list in self._tensors):
            first, *others = (i for i, _ in self._tensors)
            self.slots = operator.itemgetter(first, *others) if others else operator.itemgetter(slice(first, first + 1))  # type: ignore[assignment]

    def completed(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        """The dispatcher drops the last arguments if they equal their defaults."""
        return arguments + self._defaults[len(arguments) :]

    def converted(self, arguments: Sequence[Any]) -> list[Any]:
        """A user's arguments in the schema's types, or an error in xkern's terms and not the dispatcher's."""
        found: list[Any] = []
        for (name, convert, is_optional, is_list), given in zip(self._parameters, arguments, strict=True):
            if given is None and is_optional:
                found.append(None)
            else:
                found.append([convert(name, each) for each in given] if is_list else convert(name, given))
        return found

    def slots(self, arguments: Sequence[Any]) -> Sequence[Any]:
        return [each for i, is_list in self._tensors for each in (arguments[i] if is_list else [arguments[i]])]

    def with_slots(self, arguments: Sequence[Any], tensors: Sequence[Any]) -> tuple[Any, ...]:
        replaced, remaining = list(arguments), iter(tensors)
        for i, is_list in self._tensors:
            replaced[i] = [next(remaining) for _ in arguments[i]] if is_list else next(remaining)
        return tuple(replaced)
