"""Short records, such as pixels, turned into one vector for each field, and back."""

from collections.abc import Sequence

from xkern.core.dtypes import float32, int64, uint8, uint32, unsigned
from xkern.cpu.simd.lanes import concat, reinterpret, shuffle
from xkern.cpu.simd.memory import Pointer
from xkern.formulas.value import Value


def padded_size(size: int) -> int:
    """The bytes that are quickest to gather for a record of this many: whole loads of 16, then one of 4, 8 or 16."""
    rest = size % 16
    return size - rest + next(load for load in (0, 4, 8, 16) if load >= rest)


def gather_fields(records: Sequence[Pointer], fields: int, padded: bool) -> list[Value]:
    """The first `fields` elements of eight records. If `padded`, each may be read up to its `padded_size`."""
    dtype = records[0].dtype
    if dtype.itemsize == 8:
        return [concat([record[field] for record in records]) for field in range(fields)]
    size = padded_size(fields * dtype.itemsize) if padded else fields * dtype.itemsize
    found: list[Value] = []
    start = 0
    while start < size:
        load = min(16, 1 << (size - start).bit_length() - 1)
        for word in _words([record.view(uint8) + start for record in records], load):
            for bit in range(0, 8 * min(load, 4), 8 * dtype.itemsize):
                found.append((word.view(uint32) >> bit).astype(unsigned(dtype.itemsize)).view(dtype))
        start += load
    return found[:fields]


def _words(records: Sequence[Pointer], size: int) -> list[Value]:
    """A vector for each 4 of `size` bytes. Loads are placed so that no shuffle crosses a 16-byte boundary."""
    if size <= 4:
        return [concat([record.view(unsigned(size))[0].astype(uint32) for record in records])]
    evens, odds = (0, 2, 8, 10, 4, 6, 12, 14), (1, 3, 9, 11, 5, 7, 13, 15)
    if size == 8:
        a, b = (reinterpret(concat([records[i + j].view(int64)[0] for j in (0, 1, 4, 5)]), float32) for i in (0, 2))
        return [shuffle(a, evens, b), shuffle(a, odds, b)]
    a, b, c, d = (concat([records[i + j].view(float32).load(4) for j in (0, 4)]) for i in range(4))
    halves = (0, 1, 8, 9, 4, 5, 12, 13), (2, 3, 10, 11, 6, 7, 14, 15)
    return [shuffle(shuffle(a, half, b), pick, shuffle(c, half, d)) for half in halves for pick in (evens, odds)]


def deinterleave(x: Value, fields: int) -> list[Value]:
    return [shuffle(x, range(field, x.lanes, fields)) for field in range(fields)]


def interleave(fields: Sequence[Value]) -> Value:
    count = fields[0].lanes
    return shuffle(concat(fields), (field * count + i for i in range(count) for field in range(len(fields))))
