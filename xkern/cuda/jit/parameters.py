"""A kernel's parameters are declared once, as a named tuple. This writes their C++, and `packing` packs to match.

A launch checks neither the number nor the types of arguments. A field is annotated as one of:
- `int`, for an `Index`;
- `Annotated[..., "C++ type"]`, for a number, a `Divider`, a name that the variant defines, or a pointer to any;
- `Annotated[Sequence[...], length]`, for a `List`, whose length is a number or a name that the variant defines;
- another named tuple, for a struct of the same name.
"""

import typing
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np

from xkern.core import dtypes
from xkern.core.dtypes import DType, int64
from xkern.core.view import View

Memory: TypeAlias = View | np.ndarray | None  # a NumPy array is a constant table
Int: TypeAlias = Annotated[int, "int32"]
Divider: TypeAlias = Annotated[int, "Divider"]


class Slot(NamedTuple):
    """A parameter or a field."""

    name: str
    spelling: str  # of its type in C++
    layout: DType
    element: DType | None = None  # of a pointer; bytes take an array of any type
    members: tuple["Slot", ...] = ()  # a struct's fields, or a list's one kind of item

    @property
    def is_struct(self) -> bool:
        return bool(self.members) and not self.layout.shape

    def offset_of(self, member: "Slot") -> int:
        assert self.layout.fields is not None
        return self.layout.fields[member.name][1]


def slot(name: str, hint: Any, definitions: Mapping[str, Any]) -> Slot:
    if hasattr(hint, "_fields"):
        hints = typing.get_type_hints(hint, include_extras=True)
        members = tuple(slot(*field, definitions) for field in hints.items())
        layout = np.dtype([(each.name, each.layout) for each in members], True)
        return Slot(name, hint.__name__, layout, None, members)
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
    """Returns the structs, and the macro PARAMETERS."""
    structs = {
        each.spelling: f"struct {each.spelling} {{ {' '.join(f'{m.spelling} {m.name};' for m in each.members)} }};"
        for each in _structs(parameters)
    }
    listed = (f"{'const __grid_constant__ ' * bool(each.members)}{each.spelling} {each.name}" for each in parameters)
    return [*structs.values(), f"#define PARAMETERS {', '.join(listed)}"]
