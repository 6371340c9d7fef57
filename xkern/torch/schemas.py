"""The schemas of xkern's operators in torch: how they are written, and which of a user's arguments fit them.

Saved models hold operators by name and their arguments by position, so a released parameter keeps its place and type.
A new option is appended, with a default.
"""

import json
import types
import typing
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple, SupportsFloat, SupportsIndex

import numpy as np
import torch
from torch import Tensor

from xkern.core import checks
from xkern.core.hints import Integers, Reals

_SCHEMA_TYPES: dict[Any, str] = {
    bool: "bool",
    str: "str",
    int: "int",
    SupportsIndex: "int",
    float: "float",
    SupportsFloat: "float",
    Integers: "int[]",
    Reals: "float[]",
}


def parameters_for(record: Callable[..., object], but: Collection[str], may_be_symbolic: bool) -> Iterator[str]:
    """Yields a schema's parameter for each field of a named tuple, `but` for some."""
    defaults = vars(record)["_field_defaults"]
    for name, hint in typing.get_type_hints(record).items():
        if name not in but:
            is_optional = types.NoneType in typing.get_args(hint)
            spelled = next(
                text for each, text in _SCHEMA_TYPES.items() if hint == (each | None if is_optional else each)
            )
            spelled = spelled.replace("int", "SymInt") if may_be_symbolic else spelled
            default = defaults.get(name)
            suffix = f"={json.dumps(default) if isinstance(default, str) else default}" if name in defaults else ""
            yield f"{spelled}{'?' * is_optional} {name}{suffix}"


def _tensor(name: str, value: object) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a torch tensor, got {checks.shown(value)}")
    return value


def _string(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a string, got {checks.shown(value)}")
    return value


def _plain(name: str, value: object) -> object:
    """Returns the number in a tensor of one element, which torch's own functions take for a number."""
    if not isinstance(value, Tensor) or value.numel() != 1:
        return value
    if value.requires_grad or torch.autograd.forward_ad.unpack_dual(value).tangent is not None:
        raise TypeError(f"{name} has no derivative; give a number, or detach() it")
    return value.item()


def integer(name: str, value: Any) -> int:
    if type(value) is not int and not isinstance(value, torch.SymInt):
        value = checks.integer(name, _plain(name, value))
    if type(value) is int and not torch.compiler.is_dynamo_compiling() and not -(2**63) <= value < 2**63:
        raise ValueError(f"{name} must fit in 64 bits for torch, got {checks.shown(value)}")
    return value


def real(name: str, value: Any) -> float:
    if type(value) is int and -(2**63) <= value < 2**63:
        return float(value)
    if type(value) is float or isinstance(value, (torch.SymFloat, torch.SymInt)):
        return value
    return checks.real(name, _plain(name, value), finite=False)


def number(name: str, value: object) -> float:
    """An integer stays one, since it may have more digits than a float."""
    value = _plain(name, value)
    if isinstance(value, (bool, np.bool_)):
        return bool(value)
    if not isinstance(value, (int, np.integer)):
        return real(name, value)
    return int(value) if 2**63 <= int(value) < 2**64 else integer(name, value)  # torch's scalars may be unsigned


_CONVERTERS: dict[str, Callable[[str, object], object]] = {
    "TensorType": _tensor,
    "StringType": _string,
    "BoolType": checks.flag,
    "IntType": integer,
    "SymIntType": integer,
    "FloatType": real,
    "NumberType": number,
    "ScalarTypeType": lambda name, value: value,
}


class _Parameter(NamedTuple):
    name: str
    convert: Callable[[str, object], object]
    is_optional: bool
    is_list: bool


def _parameter(argument: torch.Argument) -> _Parameter:
    wrappers, annotation = [], argument.real_type
    while annotation.kind() in ("OptionalType", "ListType"):
        wrappers.append(annotation.kind())
        annotation = annotation.getElementType()
    return _Parameter(argument.name, _CONVERTERS[annotation.kind()], "OptionalType" in wrappers, "ListType" in wrappers)


class Schema:
    """The parameters of a registered operator."""

    def __init__(self, schema: torch.FunctionSchema) -> None:
        self._parameters = [*map(_parameter, schema.arguments)]
        self.names = [each.name for each in self._parameters]
        self._defaults = tuple([each.default_value for each in schema.arguments])
        self._tensors = [(i, each.is_list) for i, each in enumerate(self._parameters) if each.convert is _tensor]

    def completed(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        """Restores the last arguments, which the dispatcher drops if they equal their defaults."""
        return arguments + self._defaults[len(arguments) :]

    def converted(self, arguments: Sequence[Any]) -> list[object]:
        """Returns a user's arguments in the schema's types, or raises in xkern's terms and not the dispatcher's."""
        found: list[object] = []
        for (name, convert, is_optional, is_list), value in zip(self._parameters, arguments, strict=True):
            if value is None and is_optional:
                found.append(None)
            else:
                found.append([convert(name, each) for each in value] if is_list else convert(name, value))
        return found

    def tensors(self, arguments: Sequence[Any]) -> list[Any]:
        """Returns what stands in the place of each tensor. A list has a place for each item."""
        return [each for i, is_list in self._tensors for each in (arguments[i] if is_list else [arguments[i]])]

    def with_tensors(self, arguments: Sequence[Any], tensors: Sequence[object]) -> tuple[Any, ...]:
        replaced, remaining = list(arguments), iter(tensors)
        for i, is_list in self._tensors:
            replaced[i] = [next(remaining) for _ in arguments[i]] if is_list else next(remaining)
        return tuple(replaced)
