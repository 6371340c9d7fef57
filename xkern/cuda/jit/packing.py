"""Packs a kernel's arguments into one block of bytes, laid out as a struct of its parameters.

Each struct has one `struct.Struct`, which takes its integers as they are and checks their ranges. Only the other fields
pass through Python, since a new shape spends much of its time here.
"""

import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xkern.core import dtypes
from xkern.core.dtypes import DType
from xkern.core.view import View
from xkern.cuda.jit.parameters import Slot

# A pointer, whose address is filled in at each launch: its offset in the block, its memory, and if that is written.
Reference: TypeAlias = tuple[int, View | np.ndarray, bool]
# It takes a value and its offset in the block, and returns its bytes. It adds any pointers to the list instead.
Pack: TypeAlias = Callable[[Any, int, list[Reference]], bytes]

_BYTES = np.dtype("V1")  # as the element of a pointer, it stands for any type
_FLOAT32_RANGE = 3e38  # beyond which `struct` may refuse to round
_pack_float32 = struct.Struct("f").pack


class _Field(NamedTuple):
    code: str  # for `struct`
    pack: Pack | None  # None if `struct` takes the value as it is


def packer(slot: Slot) -> Pack:
    """Returns what packs a struct. What is not given, such as the rest of a list, stays zero."""
    codes, converted, end = ["="], [], 0
    for position, member in enumerate(slot.members):
        start, (code, pack) = slot.offset_of(member), _field(member)
        codes.append(f"{start - end}x{code}")
        end = start + member.layout.itemsize
        converted += [(position, pack, start)] if pack else []
    pack_fields, names = struct.Struct(f"{''.join(codes)}{slot.layout.itemsize - end}x").pack, slot.layout.names

    def pack_struct(value: Any, offset: int, references: list[Reference]) -> bytes:
        try:
            if value._fields != names:
                raise _refusal(slot, value)
            fields = [*value]
            for position, pack, start in converted:
                fields[position] = pack(fields[position], offset + start, references)
            return pack_fields(*fields)
        except (struct.error, AttributeError, TypeError):
            raise _refusal(slot, value) from None

    return pack_struct


def _field(slot: Slot) -> _Field:
    dtype, in_bytes = slot.layout, f"{slot.layout.itemsize}s"
    if slot.element is not None:
        return _Field(in_bytes, _pointer(slot))
    if dtype.shape:
        return _Field(in_bytes, _list(slot))
    if slot.members:
        return _Field(in_bytes, packer(slot))
    if slot.spelling == "Divider":
        divider = _dividers(dtype[0])
        return _Field(in_bytes, lambda value, offset, references: divider(value))
    if dtype.kind in "iu":
        code = "bhiq"[dtype.itemsize.bit_length() - 1]
        return _Field(code.upper() if dtype.kind == "u" else code, None)
    if dtype in (dtypes.float64, dtypes.bool_):
        return _Field(dtype.char, None)
    return _Field(in_bytes, lambda value, offset, references: _rounded(value, dtype))


def _pointer(slot: Slot) -> Pack:
    element, is_written = slot.element, not slot.spelling.startswith("const ")
    is_untyped = element == _BYTES

    def pack_pointer(memory: Any, offset: int, references: list[Reference]) -> bytes:
        if memory is not None:
            is_memory = type(memory) is View or (isinstance(memory, np.ndarray) and not is_written)
            if not (is_memory and (is_untyped or memory.dtype == element)):
                raise _refusal(slot, memory)
            references.append((offset, memory, is_written))
        return b""

    return pack_pointer


def _list(slot: Slot) -> Pack:
    (most,), step, item = slot.layout.shape, slot.layout.base.itemsize, slot.members[0]
    code, pack = _field(item)
    by_length = [struct.Struct(f"={code * length}").pack for length in range(most + 1)]

    def pack_list(items: Sequence[Any], offset: int, references: list[Reference]) -> bytes:
        if len(items) > most:
            raise _refusal(slot, items)
        if pack is not None:
            items = [pack(each, offset + i * step, references) for i, each in enumerate(items)]
        return by_length[len(items)](*items)

    return pack_list


def _rounded(number: Any, dtype: DType) -> bytes:
    if type(number) is not dtype.type and dtype is dtypes.float32 and abs(number) < _FLOAT32_RANGE:
        return _pack_float32(number)
    if isinstance(number, np.generic) and number.dtype == dtype:
        return number.tobytes()
    return dtypes.rounded(number, dtype).tobytes()


@functools.cache
def _dividers(dtype: DType) -> Callable[[int], bytes]:
    """Returns what packs a divisor by Granlund and Montgomery's round-up method, less the multiplier's leading bit."""
    bits, pack = 8 * dtype.itemsize, struct.Struct("=iIi" if dtype.itemsize == 4 else "=qQq").pack

    @functools.lru_cache(1024, typed=True)
    def divider(given: int) -> bytes:
        if (divisor := given.__index__()) < 1:
            raise AssertionError(f"a kernel cannot divide by {divisor}")
        shift = (divisor - 1).bit_length()
        return pack(divisor, (((1 << shift) - divisor) << bits) // divisor + 1, shift)

    return divider


def _refusal(slot: Slot, value: object) -> AssertionError:
    return AssertionError(f"the kernel's argument {slot.name} is a {slot.spelling}, and cannot be {value!r}")
