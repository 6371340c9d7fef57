"""Short records, such as pixels, turned into one vector for each field, and back."""

import functools
import operator
from collections.abc import Sequence

from xkern.core.dtypes import DType, float32, int8, int64, uint8, uint32, unsigned
from xkern.cpu.simd.lanes import concat, permute, permute_bytes, reinterpret, shuffle, split
from xkern.cpu.simd.lowering import lowering_of
from xkern.cpu.simd.memory import Pointer
from xkern.formulas.value import Value, where

WORD = 4  # bytes in a lane


def padded_size(size: int) -> int:
    """The bytes that are quickest to gather for a record of this many: whole loads of 16, then one of 4, 8 or 16."""
    rest = size % 16
    return size - rest + next(load for load in (0, 4, 8, 16) if load >= rest)


def gather_fields(base: Pointer, offsets: Sequence[Pointer], count: int, fields: int, padded: bool) -> list[Value]:
    """The first `fields` elements of `count` records. If `padded`, each may be read up to its `padded_size`.

    A record lies at the sum of its entries in the arrays `offsets`, which count bytes from `base`.
    """
    dtype, start = base.dtype, base.view(uint8)
    records = [start + functools.reduce(operator.add, [each[i] for each in offsets]) for i in range(count)]
    if dtype.itemsize == 8:
        return [concat([record.view(dtype)[field] for record in records]) for field in range(fields)]
    size = padded_size(fields * dtype.itemsize) if padded else fields * dtype.itemsize
    found: list[Value] = []
    done = 0
    while done < size:
        load = min(16, 1 << (size - done).bit_length() - 1)
        for word in _words([record + done for record in records], load):
            found += unpacked(word, dtype)[: load // dtype.itemsize]
        done += load
    return found[:fields]


def unpacked(word: Value, dtype: DType) -> list[Value]:
    """The elements in each lane's four bytes."""
    bits = unsigned(dtype.itemsize)
    return [(word.view(uint32) >> bit).astype(bits).view(dtype) for bit in range(0, 32, 8 * dtype.itemsize)]


def leading_bytes(words: Value, count: int) -> Value:
    """The first `count` of each lane's four bytes, end to end."""
    return shuffle(reinterpret(words, uint8), [4 * lane + i for lane in range(words.lanes) for i in range(count)])


def gathered(records: Sequence[Pointer], size: int) -> Value:
    """The bytes of records of up to a WORD, end to end. One store of them beats many. Three bytes are read as four."""
    found = concat([record.view(unsigned(WORD if size == 3 else size))[0] for record in records])
    return leading_bytes(found, size) if size == 3 else reinterpret(found, uint8)


def permuted(table: Value, indices: Value) -> Value:
    """`table[indices]`, modulo the table's length.

    By AVX-512 VBMI it gives 64 uint8s of 64, or 16 int32s of 32. By AVX2 it gives 8 int32s of 8, or 32 uint8s of 16 or
    32, whose indices are below 128.
    """
    if indices.lanes == 8:
        return permute(table, indices)
    if indices.lanes == 32:
        found = [permute_bytes(concat([half, half]), indices) for half in split(table, 16)]
        is_in_second_half = (indices << 3).view(int8) < 0  # a blend tests the top bit
        return found[0] if len(found) == 1 else where(is_in_second_half, found[1], found[0])
    call, result = lowering_of(table).call, indices.ref.type
    if table.dtype == uint8:
        return Value(table.target, uint8, call("llvm.x86.avx512.permvar.qi.512", result, table.ref, indices.ref), 64)
    low, high = split(table, 16)
    return Value(
        table.target, table.dtype, call("llvm.x86.avx512.vpermi2var.d.512", result, low.ref, indices.ref, high.ref), 16
    )


def _words(records: Sequence[Pointer], size: int) -> list[Value]:
    """A vector for each 4 of `size` bytes. Loads are placed so that no shuffle crosses a 16-byte boundary."""
    if size <= 4:
        return [concat([record.view(unsigned(size))[0].astype(uint32) for record in records])]
    count = len(records)
    quads = range(0, count, 4)

    def picked(a: Value, b: Value, pair: tuple[int, int]) -> Value:
        """Of each four lanes, two from `a` and the same two from `b`."""
        return shuffle(a, [quad + side + i for quad in quads for side in (0, count) for i in pair], b)

    if size == 8:
        pairs = ([records[quad + i + j].view(int64)[0] for quad in quads for j in (0, 1)] for i in (0, 2))
        a, b = (reinterpret(concat(each), float32) for each in pairs)
        return [picked(a, b, (0, 2)), picked(a, b, (1, 3))]
    a, b, c, d = (concat([records[quad + i].view(float32).load(4) for quad in quads]) for i in range(4))
    return [
        picked(picked(a, b, half), picked(c, d, half), pair) for half in ((0, 1), (2, 3)) for pair in ((0, 2), (1, 3))
    ]


def read_transposed(rows: Sequence[Pointer]) -> list[Value]:
    """The columns of a square of 8 rows. Loads join the halves, which leaves only shuffles within them."""
    columns = []
    for half in (0, 4):
        vectors = [concat([(rows[i] + half).load(4), (rows[i + 4] + half).load(4)]) for i in range(4)]
        columns += transposed_halves(vectors)
    return columns


def transposed_halves(vectors: list[Value]) -> list[Value]:
    """Transposes the two 4×4 squares that lie side by side in four vectors."""
    for _ in range(2):
        vectors = [
            shuffle(vectors[i // 2], (j + 2 * (i % 2) for j in (0, 8, 1, 9, 4, 12, 5, 13)), vectors[i // 2 + 2])
            for i in range(4)
        ]
    return vectors


def deinterleave(x: Value, fields: int) -> list[Value]:
    return [shuffle(x, range(field, x.lanes, fields)) for field in range(fields)]


def read_fields(at: Pointer, lanes: int, fields: int, count: Value) -> list[Value]:
    """Of `lanes` consecutive records, or of the first `count` and then zeros."""
    if fields & fields - 1 == 0:
        return deinterleave(at.load(lanes * fields, count * fields), fields)
    # LLVM would take one vector of this length apart, element by element.
    parts = [(at + i * lanes).load(lanes, count * fields - i * lanes) for i in range(fields)]
    found = []
    for field in range(fields):
        merged, places = parts[0], range(field, lanes * fields, fields)
        for i, part in enumerate(parts[1:], 1):
            kept = (j if i > 1 else place % lanes for j, place in enumerate(places))
            picks = (lanes + place % lanes if place // lanes == i else j for j, place in zip(kept, places, strict=True))
            merged = shuffle(merged, picks, part)
        found.append(merged)
    return found


def interleave(fields: Sequence[Value]) -> Value:
    count = fields[0].lanes
    return shuffle(concat(fields), (field * count + i for i in range(count) for field in range(len(fields))))


def write_fields(at: Pointer, fields: Sequence[Value], count: Value | None) -> None:
    """Undoes `read_fields`. With a `count`, only so many records are written."""
    number, lanes = len(fields), fields[0].lanes
    if number & number - 1 == 0:
        at.store(interleave(fields), None if count is None else count * number)
        return
    for start in range(0, number * lanes, lanes):  # LLVM would put one longer vector together element by element
        merged, places = fields[0], [divmod(start + i, number) for i in range(lanes)]
        for i, field in enumerate(fields[1:], 1):
            kept = (j if i > 1 else record for j, (record, _) in enumerate(places))
            picks = (lanes + record if own == i else j for j, (record, own) in zip(kept, places, strict=True))
            merged = shuffle(merged, picks, field)
        (at + start).store(merged, None if count is None else count * number - start)
