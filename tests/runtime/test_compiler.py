"""Compiled numba code gives what Python gives when it runs the same function."""

import ctypes
import enum
import itertools
import math
from typing import NamedTuple

import numpy as np
import pytest

from xkern.core.dtypes import float64, int32, int64
from xkern.cpu.jit import Routine, Signature, Variants, inline, source
from xkern.cpu.simd.memory import Pointer
from xkern.cpu.simd.structs import Struct

NUMBERS = (-7, -1, 0, 1, 2, 9)


class Box(NamedTuple):
    low: int
    high: int
    scale: float = 0.5


class Colour(enum.IntEnum):
    RED = 1
    BLUE = 2


@pytest.fixture(autouse=True)
def _no_disk_cache(monkeypatch):
    """It is keyed by the package's source, which these functions are not part of."""
    monkeypatch.setenv("XKERN_CACHE_DIR", "")


def _compiled(function):
    def entry(a: int, b: int, out: Pointer) -> None:
        out[0] = inlined(a, b)

    inlined, out = inline(function), np.zeros(1)
    address = Variants(Routine, lambda: source(entry, out=float64))().address
    native = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(address)
    return lambda a, b: native(a, b, out.ctypes.data) or out[0]


def arithmetic(a, b):
    whole, rest = divmod(a, b or 3)
    return whole * 100 + rest + a % 4 + (a >> 1) / 8 + abs(b) + (a < b) + int(a * 0.7) + math.floor(b / 4) + a**2 + ~b


def ranges(a, b):
    total = 0
    for i in range(a):
        total = 3 * total + i
    for i in range(a, b, 2):
        total = 2 * total - i
    for i in range(a, b, -3):
        total += i * i
    for i in range(-a, 2 * a, b or 1):
        total = total // 2 + i
    return total


def nested_loops(a, b):
    total = 0
    for i in range(12):
        if i == a:
            continue
        j = 0
        while True:
            j += 1
            if j > b or j > i:
                break
            if total > 150:
                return -total
            total += j
        else:
            total = 0
    return total


def swaps(a, b):
    c = 5
    for _ in range(abs(a)):
        a, b, c = b, c, a
    return 100 * a + 10 * b + c


def steps_itself(a, b):
    for _ in range(3):
        a = a + 1
        b = abs(b)
        b = b - a
    return 100 * a + b


def widens(a, b):
    total, flag = 0, False
    for i in range(a):
        for _ in range(b):
            total += 0.25
        flag += i
    return total + flag


def set_only_in_a_loop(a, b):
    for i in range(3):
        last = a * i
    if b > 0:
        kept = (b, 2.5)
    return last + (kept[0] * kept[1] if b > 0 else 0)


@inline
def _widened(box, by=1):
    if by < 0:
        return box
    return box._replace(low=box.low - by, scale=2)


def tuples(a, b):
    box = Box(a, high=b)
    for _ in range(b):
        box = _widened(box, by=a) if a else _widened(box)
    row = (*box[:2], a * b)
    total = row[abs(a) % 3] + len(row) + Box(*row).scale
    for i, each in enumerate(row):
        total += i * each
    return total + box.scale + (row[:2] == (a, b))


def extremes(a, b):
    return min(a, b) + 10 * max(a, 0.5, b) + min((b, 1)) + max(2, 3) + min(1.5, math.nan * a)


def conditions(a, b, absent=None):
    if absent is not None:
        return absent.missing
    return (a and b) + 2 * (a in (1, b)) + 4 * (b not in (0, 9)) + 8 * (0 <= a < b) + 16 * (not a) + (a == Colour.BLUE)


def guarded_division(a, b, zero=0):
    return 1 // zero if a > 100 else b


@pytest.mark.parametrize(
    "function",
    [
        arithmetic,
        ranges,
        nested_loops,
        swaps,
        steps_itself,
        widens,
        set_only_in_a_loop,
        tuples,
        extremes,
        conditions,
        guarded_division,
    ],
)
def test_compiled_code_agrees_with_python(function):
    native, pairs = _compiled(function), list(itertools.product(NUMBERS, NUMBERS))
    assert [native(*pair) for pair in pairs] == [function(*pair) for pair in pairs]


def test_variants_of_one_function_keep_their_own_constants():
    def scaled(factor):
        return lambda a, b: a * factor if factor else b

    assert [_compiled(scaled(factor))(3, 7) for factor in (2, 0.5, None)] == [6, 1.5, 7]


def test_narrow_types_are_promoted_as_numba_does():
    assert _compiled(lambda a, b: np.int32(a) * np.int32(b))(2**20, 2**20) == 2**40
    assert _compiled(lambda a, b: np.float32(a) / np.float32(b))(1, 3) == np.float32(1) / np.float32(3)


@Signature
def _store(target: Pointer, number: float) -> None:
    """Stores twice the number."""


def test_a_float_reaches_a_routine():
    def store(target: Pointer, number: float) -> None:
        target[0] = 2 * number

    def call(routine: int, target: Pointer) -> int:
        _store(routine, target, 0.75)
        return 5

    out, routine = np.zeros(1), _store.routine(lambda: source(store, target=float64))()
    caller = Variants(Routine, lambda: source(call, target=float64))()
    assert ctypes.CFUNCTYPE(*[ctypes.c_int64] * 3)(caller.address)(routine.address, out.ctypes.data) == 5
    assert out[0] == 1.5


class Entry(Struct):
    count: int
    weight: float


def test_structs_are_read_written_and_walked():
    def fill(entry: Entry, entries: int) -> None:
        for i in range(entries):
            entry.count += i
            Entry(entry.address()).weight = entry.count / 2
            entry = entry.after(1)

    table = np.array([(4, 0), (6, 0), (9, 0)], "i8, f8")
    ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 2)(Variants(Routine, lambda: source(fill))().address)(
        table.ctypes.data, 2
    )
    assert table.tolist() == [(4, 2), (7, 3.5), (9, 0)]


def _mixes_pointers(a: Pointer, b: Pointer):
    for i in range(2):
        (a if a[i] else b)[2] = 0


def _indexes_by_a_float(a: Pointer, b: Pointer):
    a[b[0] / 2] = 0


def _may_be_none(a: Pointer, b: Pointer):
    x = 1 if b[0] else None
    for i in range(2):  # Python 3.12 would copy a shorter ending into both branches
        a[i] = x


def _makes_a_list(a: Pointer, b: Pointer):
    a[0] = [1, b[0]][0]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (_mixes_pointers, "cannot have the types"),
        (_indexes_by_a_float, "must be an integer"),
        (_may_be_none, "cannot have the types|depend on a branch"),
        (_makes_a_list, "a kernel cannot"),
    ],
)
def test_what_cannot_be_compiled_is_refused(function, message):
    with pytest.raises(TypeError, match=message):
        Variants(Routine, lambda: source(function, a=int64, b=int32))()
