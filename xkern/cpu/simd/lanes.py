"""Operations across the lanes of vectors."""

from collections.abc import Callable, Iterable, Sequence

from llvmlite import ir

from xkern.core.dtypes import DType, bool_, float32, int32, uint8
from xkern.cpu import machine
from xkern.cpu.simd.lowering import I32, index_vector, llvm_type, lowering_of
from xkern.formulas.value import Value, where


def splat(x: Value, lanes: int) -> Value:
    return lowering_of(x).splat(x, lanes)


def vector(beside: Value, numbers: Iterable[float], dtype: DType) -> Value:
    """A vector of constants. `beside` is any value of the same kernel."""
    refs = [beside.target.constant(number, dtype).ref for number in numbers]
    return Value(beside.target, dtype, ir.Constant(llvm_type(dtype, len(refs)), refs), len(refs))


def lane(x: Value, index: int) -> Value:
    return Value(x.target, x.dtype, lowering_of(x).builder.extract_element(x.ref, I32(index)))


def shuffle(x: Value, indices: Iterable[int], second: Value | None = None) -> Value:
    """The lanes at fixed `indices` of `x` followed by `second`, which is as long as `x`."""
    chosen = list(indices)
    ref = lowering_of(x).builder.shuffle_vector(x.ref, (x if second is None else second).ref, index_vector(chosen))
    return Value(x.target, x.dtype, ref, len(chosen))


def concat(parts: Sequence[Value]) -> Value:
    """Scalars or vectors, end to end."""
    if len(parts) == 1:
        return splat(parts[0], parts[0].lanes or 1)
    middle = 1 << (len(parts) - 1).bit_length() - 1
    left, right = concat(parts[:middle]), concat(parts[middle:])
    width = max(left.lanes, right.lanes)
    first, second = (shuffle(half, (min(i, half.lanes - 1) for i in range(width))) for half in (left, right))
    return shuffle(first, [*range(left.lanes), *range(width, width + right.lanes)], second)


def split(x: Value, lanes: int) -> list[Value]:
    return [shuffle(x, range(start, start + lanes)) for start in range(0, x.lanes, lanes)]


def reinterpret(x: Value, dtype: DType) -> Value:
    """The same bytes as a vector of another type, and so of another length."""
    lanes = (x.lanes or 1) * x.dtype.itemsize // dtype.itemsize
    return Value(x.target, dtype, lowering_of(x).builder.bitcast(x.ref, llvm_type(dtype, lanes)), lanes)


def any_lane(condition: Value) -> Value:
    return Value(condition.target, bool_, lowering_of(condition).any(condition))


def all_lanes(condition: Value) -> Value:
    return ~any_lane(~condition)


def folded(combine: Callable[[Value, Value], Value], x: Value, group: int) -> Value:
    """In each lane, the combination of its whole `group` of lanes, a power of two. The order must not matter."""
    for bit in range(group.bit_length() - 1):
        x = combine(x, shuffle(x, (i ^ 1 << bit for i in range(x.lanes))))
    return x


def running_sums(x: Value) -> Value:
    """In each lane, the sum of the integers up to its own."""
    zeros = splat(x.like(0), x.lanes)
    for shift in (1 << bit for bit in range((x.lanes - 1).bit_length())):
        x += shuffle(zeros, range(x.lanes - shift, 2 * x.lanes - shift), x)
    return x


def transpose(rows: Sequence[Value]) -> list[Value]:
    """The columns of a square of vectors whose side is a power of two."""
    side, result = len(rows), list(rows)
    # Interleaving is cheap within 16 bytes, so that is done first, and whole 16-byte groups are exchanged after.
    group = min(side, 16 // rows[0].dtype.itemsize)
    half = group // 2
    low = [base + i // 2 + side * (i % 2) for base in range(0, side, group) for i in range(group)]
    for _ in range(group.bit_length() - 1):
        result = [
            shuffle(result[base + i // 2], (j + half * (i % 2) for j in low), result[base + i // 2 + half])
            for base in range(0, side, group)
            for i in range(group)
        ]
    pieces = [split(row, group) for row in result]
    return [concat([pieces[base + i % group][i // group] for base in range(0, side, group)]) for i in range(side)]


def _select_lanes(table: Value, indices: Value) -> Value:
    builder = lowering_of(table).builder
    refs = (builder.extract_element(table.ref, lane(indices, i).ref) for i in range(indices.lanes))
    return concat([Value(table.target, table.dtype, ref) for ref in refs])


def permute(table: Value, indices: Value) -> Value:
    """`table[indices & 7]` for 8 lanes of any type and 8 int32 indices. It is fast for 4-byte types."""
    assert table.lanes == indices.lanes == 8 and indices.dtype == int32
    if not machine.has("avx2") or table.dtype.itemsize != 4:
        return _select_lanes(table, indices & 7)
    floats = table.view(float32).ref
    ref = lowering_of(table).call("llvm.x86.avx2.permps", floats.type, floats, indices.ref)
    return Value(table.target, float32, ref, 8).view(table.dtype)


def permute_bytes(table: Value, indices: Value) -> Value:
    """Within each group of 16 uint8 lanes, `table[indices]`. An index is below 16, or 128 or more to give zero."""
    assert table.dtype == indices.dtype == uint8 and table.lanes == indices.lanes
    native = 32 if machine.has("avx2") and table.lanes % 32 == 0 else 16
    if table.lanes > native:
        return concat([permute_bytes(*pair) for pair in zip(split(table, native), split(indices, native), strict=True)])
    if machine.IS_ARM:
        name = "llvm.aarch64.neon.tbl1.v16i8"
    elif machine.has("ssse3"):
        name = "llvm.x86.avx2.pshuf.b" if native == 32 else "llvm.x86.ssse3.pshuf.b.128"
    else:
        return where(indices < 128, _select_lanes(table, indices & 15), 0)
    return Value(table.target, uint8, lowering_of(table).call(name, table.ref.type, table.ref, indices.ref), native)
