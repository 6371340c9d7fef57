"""Reads a kernel's parameters from its C++ source, and converts Python arguments to them.

CuPy checks neither the number nor the types of arguments, so this does, with the `.cu` file as the one declaration.
A parameter or field is `[const] Type[*] name` or `Type name[LENGTH]`, where a type is a number, a `Divider`, a name
that the variant defines, or a plain struct of such fields.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from xkern.core import dtypes
from xkern.core.dtypes import DType, int64, is_float
from xkern.core.view import View

_NUMBERS = {**dtypes.BY_NAME, "int": dtypes.int32, "float": dtypes.float32, "double": dtypes.float64}
_RANGES = {dtypes.bool_: (0, 1), **{each: (np.iinfo(each).min, np.iinfo(each).max) for each in dtypes.INTEGERS}}
_DECLARATOR = re.compile(r"(const )?(\w+)( ?\* ?| )(\w+)(?:\[(\w+)\])?")

# Gives the address of a View or of a constant table, and is told whether the kernel may write there.
Locate = Callable[[View | np.ndarray, bool], int]


@dataclass(frozen=True)
class Slot:
    """A parameter or a field."""

    name: str
    layout: DType  # as C++ lays it out
    element: DType | None = None  # of a pointer; bytes take an array of any type
    writable: bool = False
    is_divider: bool = False
    members: tuple["Slot", ...] = ()  # a struct's fields, or an array's one kind of item
    struct: str = ""

    def convert(self, given: Any, locate: Locate) -> Any:
        """What NumPy turns into `layout`."""
        if self.element is not None:
            if given is None:
                return 0
            if not isinstance(given, View | np.ndarray) or self.element not in (given.dtype, np.dtype("V1")):
                raise self._mismatch(f"an array of {self.element}", getattr(given, "dtype", given))
            return locate(given, self.writable)
        if self.layout.shape:
            if len(given) > self.layout.shape[0]:
                raise self._mismatch(f"at most {self.layout.shape[0]} items", given)
            items = np.zeros(self.layout.shape, self.layout.base)
            for i, item in enumerate(given):
                items[i] = self.members[0].convert(item, locate)
            return items
        if self.members:
            names = tuple(member.name for member in self.members)
            if not isinstance(given, tuple) or len(given) != len(names) or getattr(given, "_fields", names) != names:
                raise self._mismatch(f"a tuple of {names}", given)
            return tuple(member.convert(item, locate) for member, item in zip(self.members, given, strict=True))
        if self.is_divider:
            return _divider(self._integer(given, self.layout[0], least=1), 8 * self.layout[0].itemsize)
        if isinstance(given, np.generic) and given.dtype == self.layout:
            return given
        if is_float(self.layout):
            if not isinstance(given, int | float):
                raise self._mismatch(self.layout.name, given)
            return dtypes.rounded(given, self.layout)[()]
        return self.layout.type(self._integer(given, self.layout))

    def _integer(self, given: Any, dtype: DType, least: int | None = None) -> int:
        low, high = _RANGES[dtype]
        if not isinstance(given, int | np.integer) or not (least or low) <= given <= high:
            raise self._mismatch(f"an integer from {least or low} to {high}", given)
        return int(given)

    def _mismatch(self, wanted: str, given: Any) -> Exception:
        return AssertionError(f"the kernel's argument {self.name} must be {wanted}, got {given!r}")

    def argument(self, given: Any, locate: Locate) -> Any:
        """In a form that CuPy passes by value: a NumPy number, or one block of bytes. A pointer is a Python int."""
        value = self.convert(given, locate)
        if self.element is not None or self.layout in _PASSED_AS_THEY_ARE:
            return value
        block = np.zeros(1, self.layout)
        block[0] = value
        return block.view(f"V{self.layout.itemsize}")


_PASSED_AS_THEY_ARE = {*dtypes.INTEGERS, dtypes.bool_, dtypes.float32, dtypes.float64}


def _divider(divisor: int, bits: int) -> tuple[int, int, int]:
    """Granlund and Montgomery's round-up method, without the leading bit of the multiplier."""
    shift = (divisor - 1).bit_length()
    multiplier = (1 << bits) * ((1 << shift) - divisor) // divisor + 1
    return divisor, multiplier - (multiplier >> (bits - 1) << bits), shift


def parameters(source: str, kernel: str, definitions: Mapping[str, Any]) -> tuple[Slot, ...]:
    text = " ".join(re.sub(r"//.*|\b__restrict__\b|\b__grid_constant__\b", "", source).split())

    def slot(declaration: str) -> Slot:
        match = _DECLARATOR.fullmatch(declaration.strip())
        assert match, f"{kernel}: cannot read the declaration {declaration!r}"
        constant, type_name, separator, name, length = match.groups()
        if length:
            item = slot(declaration.partition("[")[0])
            return Slot(name, np.dtype((item.layout, (number(length),))), members=(item,))
        dtype = definitions.get(type_name, _NUMBERS.get(type_name))
        if "*" in separator:
            return Slot(name, int64, element=np.dtype("V1") if dtype is None else dtype, writable=not constant)
        if type_name == "Divider":
            return Slot(name, np.dtype([(f, definitions["Index"]) for f in "dms"], align=True), is_divider=True)
        if dtype is not None:
            return Slot(name, dtype)
        body = re.search(rf"struct {type_name} \{{([^{{}}]*)\}};", text)
        assert body, f"{kernel}: {type_name} is not a plain struct"
        members = tuple(slot(each) for line in body[1].split(";")[:-1] for each in _separate(line))
        return Slot(
            name,
            np.dtype([(each.name, each.layout) for each in members], align=True),
            members=members,
            struct=type_name,
        )

    def number(word: str) -> int:
        fixed = re.search(rf"constexpr int {word} = (\d+);", text)
        return int(fixed[1] if fixed else word)

    declared = re.search(rf"__global__ void (?:__launch_bounds__\([^)]*\) )?{kernel}\(([^)]*)\)", text)
    assert declared, f"no kernel is named {kernel}"
    return tuple(map(slot, declared[1].split(",")))


def _separate(line: str) -> list[str]:
    """`int a, b` as `int a` and `int b`."""
    first, *others = line.split(",")
    return [first, *(first.strip().rpartition(" ")[0] + other for other in others)]
