"""Records in memory, whose fields kernels read and write by name."""

import typing
from typing import Annotated, Any, ClassVar, TypeAlias, TypeVar

from xkern.core.dtypes import float64, int64, uint8
from xkern.cpu.simd.memory import Pointer, pointer_at
from xkern.formulas.value import Value

Bytes: TypeAlias = Annotated[Pointer, uint8]
Integers: TypeAlias = Annotated[Pointer, int64]
Reals: TypeAlias = Annotated[Pointer, float64]

Own = TypeVar("Own", bound="Struct")


class Struct(Pointer):
    """A pointer to the fields that a subclass annotates, made from a pointer or an address.

    A field is an `int`, a `bool`, a `float` or an annotated pointer, of 8 bytes each, or a struct that lies within.
    """

    SIZE: ClassVar[int] = 0

    def __init__(self, at: Any) -> None:
        pointer = at if isinstance(at, Pointer) else pointer_at(at, uint8)
        super().__init__(pointer.target, uint8, pointer.ref)

    def __init_subclass__(cls) -> None:
        for name, hint in typing.get_type_hints(cls, include_extras=True).items():
            if name not in typing.get_type_hints(cls.__mro__[1]):
                assert name not in (*dir(Struct), "target", "dtype", "ref"), f"a pointer has a {name} already"
                is_struct = isinstance(hint, type) and issubclass(hint, Struct)
                setattr(cls, name, (_inner if is_struct else _word)(hint, cls.SIZE))
                cls.SIZE += hint.SIZE if is_struct else 8

    def after(self: Own, count: Value | int) -> Own:
        """A later one in an array of such structs."""
        return type(self)(self + count * self.SIZE)


def _inner(struct: type[Struct], offset: int) -> property:
    return property(lambda outer: struct(outer + offset))


def _word(hint: Any, offset: int) -> property:
    stored = float64 if hint is float else int64

    def read(struct: Struct) -> Any:
        word = struct.view(stored)[offset // 8]
        return word != 0 if hint is bool else word if hint in (int, float) else pointer_at(word, hint.__metadata__[0])

    def write(struct: Struct, x: Any) -> None:
        word = x.address() if isinstance(x, Pointer) else x
        struct.view(stored)[offset // 8] = word.astype(stored) if isinstance(word, Value) else word

    return property(read, write)
