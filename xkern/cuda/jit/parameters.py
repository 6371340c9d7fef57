"""A kernel's parameters are declared once, as a named tuple. This writes their C++, and packs arguments to match.

CuPy checks neither the number nor the types of arguments. A field is annotated as one of:
- `int`, for an `Index`;
- `Annotated[..., "C++ type"]`, for a number, a `Divider`, a name that the variant defines, or a pointer to any;
- `Annotated[Sequence[...], length]`, for a `List`, whose length is a number or a name that the variant defines;
- another named tuple, for a struct of the same name.
"""

import functools
import struct
import typing
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np

from xkern.core import dtypes
from xkern.core.dtypes import DType, int64, is_float
from xkern.core.view import View

Memory: TypeAlias = View | np.ndarray | None  # a NumPy array is a constant table
Int: TypeAlias = Annotated[int, "int32"]
Divider: TypeAlias = Annotated[int, "Divider"]

_RANGES = {dtypes.bool_: (0, 1), **{each: (np.iinfo(each).min, np.iinfo(each).max) for each in dtypes.INTEGERS}}
_PLAIN = {
    (kind, dtype): struct.Struct(dtype.char)
    for kind, dtype in [(float, dtypes.float64), (int, dtypes.float64), *((int, each) for each in dtypes.INTEGERS)]
}


class Reference(NamedTuple):
    """A pointer within an argument, whose address is filled in at each launch."""

    offset: int
    memory: View | np.ndarray
    is_written: bool


class Slot(NamedTuple):
    """A parameter or a field."""

    name: str
    spelling: str  # of its type in C++
    layout: DType
    element: DType | None = None  # of a pointer; bytes take an array of any type
    members: tuple["Slot", ...] = ()  # a struct's fields, or a list's one kind of item
    offsets: tuple[int, ...] = ()  # `offset_of` each field of a struct, which is slow to ask

    @property
    def is_struct(self) -> bool:
        return bool(self.members) and not self.layout.shape

    def pack(self, given: Any, block: bytearray, offset: int) -> Iterator[Reference]:
        """Writes all but the pointers, which it yields. What is not given stays zero."""
        if self.element is not None:
            if given is None:
                return
            is_written = not self.spelling.startswith("const ")
            is_memory = isinstance(given, View) or (isinstance(given, np.ndarray) and not is_written)
            self._require(is_memory and self.element in (given.dtype, np.dtype("V1")), given)
            yield Reference(offset, given, is_written)
        elif self.layout.shape:
            self._require(len(given) <= self.layout.shape[0], given)
            member, step = self.members[0], self.layout.base.itemsize
            for i, item in enumerate(given):
                if not member._pack_plain(item, block, offset + i * step):
                    yield from member.pack(item, block, offset + i * step)
        elif self.members:
            self._require(getattr(given, "_fields", None) == self.layout.names, given)
            for member, start, item in zip(self.members, self.offsets, given, strict=True):
                if not member._pack_plain(item, block, offset + start):
                    yield from member.pack(item, block, offset + start)
        else:
            block[offset : offset + self.layout.itemsize] = self._number(given)

    def offset_of(self, member: "Slot") -> int:
        assert self.layout.fields is not None
        return self.layout.fields[member.name][1]

    def _pack_plain(self, given: Any, block: bytearray, offset: int) -> bool:
        """The quick way for most of a new shape's arguments: Python's numbers that need no rounding."""
        if self.element is not None or (form := _PLAIN.get((type(given), self.layout))) is None:
            return False
        try:
            form.pack_into(block, offset, given)
        except struct.error:
            return False
        return True

    def _number(self, given: Any) -> bytes:
        if isinstance(given, np.generic) and given.dtype == self.layout:
            return given.tobytes()
        if self.spelling == "Divider":
            self._require(isinstance(given, int | np.integer) and 1 <= given <= _RANGES[self.layout[0]][1], given)
            return _divider(int(given), self.layout[0])
        if is_float(self.layout):
            self._require(isinstance(given, int | float), given)
            return dtypes.rounded(given, self.layout).tobytes()
        low, high = _RANGES[self.layout]
        self._require(isinstance(given, int | np.integer) and low <= given <= high, given)
        return int(given).to_bytes(self.layout.itemsize, "little", signed=low < 0)

    def _require(self, holds: bool | np.bool_, given: Any) -> None:
        if not holds:
            raise AssertionError(f"the kernel's argument {self.name} is a {self.spelling}, and cannot be {given!r}")


@functools.lru_cache(1024)
def _divider(divisor: int, dtype: DType) -> bytes:
    """Granlund and Montgomery's round-up method, without the leading bit of the multiplier."""
    bits, shift = 8 * dtype.itemsize, (divisor - 1).bit_length()
    multiplier = (1 << bits) * ((1 << shift) - divisor) // divisor + 1
    return np.array([divisor, multiplier - (multiplier >> (bits - 1) << bits), shift], dtype).tobytes()


def slot(name: str, hint: Any, definitions: Mapping[str, Any]) -> Slot:
    if hasattr(hint, "_fields"):
        hints = typing.get_type_hints(hint, include_extras=True)
        members = tuple(slot(*field, definitions) for field in hints.items())
        layout = np.dtype([(each.name, each.layout) for each in members], True)
        return Slot(name, hint.__name__, layout, None, members, tuple([layout.fields[each][1] for each in hints]))  # type: ignore[index]
    held, note = (int, "Index") if hint is int else typing.get_args(hint)
    if items := held is not Memory and typing.get_args(held):
        item, length = slot(name, items[0], definitions), definitions.get(note, note)
        return Slot(name, f"List<{item.spelling}, {note}>", np.dtype((item.layout, (length,))), None, (item,))
    if note == "Divider":
        return Slot(name, note, np.dtype([(field, definitions["Index"]) for field in "dms"], align=True))
    base = note.removeprefix("const ").partition("*")[0]
    dtype = definitions.get(base, dtypes.BY_NAME.get(base, np.dtype("V1")))
    return Slot(name, note, int64, dtype) if "*" in note else Slot(name, note, dtype)


def _structs(slots: tuple[Slot, ...]) -> Iterator[Slot]:
    for each in slots:
        yield from _structs(each.members)
        if each.is_struct:
            yield each


def declarations(parameters: tuple[Slot, ...]) -> list[str]:
    """The structs, and the macro PARAMETERS."""
    structs = {
        each.spelling: f"struct {each.spelling} {{ {' '.join(f'{m.spelling} {m.name};' for m in each.members)} }};"
        for each in _structs(parameters)
    }
    listed = (f"{'const __grid_constant__ ' * bool(each.members)}{each.spelling} {each.name}" for each in parameters)
    return [*structs.values(), f"#define PARAMETERS {', '.join(listed)}"]
