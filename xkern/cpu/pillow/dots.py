"""Exact sums of bytes times 24-bit weights, four taps at a time, by the quickest multiplication that there is.

A *quad* is four consecutive samples in one int32 lane. Its four weights are written as a few *words*, which all lanes
share. No instruction multiplies by 24 bits quickly, so a sum is kept in *parts*, one for each digit of the weights.
"""

from collections.abc import Sequence

from xkern.core.dtypes import int16, int32, uint8, uint16
from xkern.cpu import machine
from xkern.cpu.simd import lanes
from xkern.cpu.simd.packing import clipped_to_bytes, intrinsic
from xkern.formulas.pillow import HALF, WEIGHT_BITS
from xkern.formulas.value import Value

WIDTH = min(machine.VECTOR_BYTES, 64 if machine.has("avx512bw") else 32 if machine.has("avx2") else 16)  # in bytes
LANES = WIDTH // 4

_MULTIPLIES_BYTES = machine.has("avx512vnni") or (machine.has("avxvnni") and WIDTH < 64)
_PAIRS = {64: "avx512.pmaddw.d.512", 32: "avx2.pmadd.wd", 16: "sse2.pmadd.wd"}[WIDTH]
PARTS = 3 if _MULTIPLIES_BYTES else 2 if machine.IS_X86 else 1
WORDS = 3 if _MULTIPLIES_BYTES else 4
COST = 64 / WIDTH * (1 if _MULTIPLIES_BYTES else 2)  # of a tap, against the quickest processor's
_SIGNS = 0x808080


def words_of(weights: Sequence[Value]) -> list[Value]:
    if _MULTIPLIES_BYTES:
        digits = [(weight + _SIGNS) ^ _SIGNS for weight in weights]  # each byte is then a digit from -128 to 127
        placed = [[(each >> bit & 255) << 8 * tap for tap, each in enumerate(digits)] for bit in (0, 8, 16)]
        return [a | b | c | d for a, b, c, d in placed]
    if not machine.IS_X86:
        return list(weights)
    digits_of = [weight & 255 for weight in weights], [weight >> 8 for weight in weights]
    return [each[tap] & 0xFFFF | each[tap + 2] << 16 for each in digits_of for tap in (0, 1)]


def begin(beside: Value) -> list[Value]:
    return [lanes.splat(beside.target.constant(0 if part else HALF, int32), LANES) for part in range(PARTS)]


def add(parts: Sequence[Value], quads: Value, words: Sequence[Value]) -> list[Value]:
    shared = [lanes.splat(word, LANES) for word in words]
    if _MULTIPLIES_BYTES:
        name = f"avx512.vpdpbusd.{8 * WIDTH}"
        return [intrinsic(name, int32, part, quads, word) for part, word in zip(parts, shared, strict=True)]
    if not machine.IS_X86:
        return [sum(((quads >> 8 * tap & 255) * word for tap, word in enumerate(shared)), parts[0])]
    halves = lanes.reinterpret(quads, uint16)
    pairs = [(halves & 255).view(int16), (halves >> 8).view(int16)] * 2
    terms = [intrinsic(_PAIRS, int32, x, lanes.reinterpret(w, int16)) for x, w in zip(pairs, shared, strict=True)]
    return [part + terms[2 * i] + terms[2 * i + 1] for i, part in enumerate(parts)]


def finished(sums: Sequence[Sequence[Value]]) -> Value:
    """Rounds and clips four sums. Each 16 bytes of the result hold four lanes of each."""
    totals = [sum((part << 8 * i for i, part in enumerate(parts[1:], 1)), parts[0]) for parts in sums]
    return clipped_to_bytes([total >> WEIGHT_BITS for total in totals])


def as_quads(row: Value) -> Value:
    assert row.dtype == uint8
    return lanes.reinterpret(row, int32)
