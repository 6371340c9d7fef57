"""Random formulas of mixed types, and what NumPy gives for them step by step, with the exceptions of docs/fuse.md.

A formula is a tree: an argument's position as a string, a number, or a tuple of a function's name and its operands.
Each function is correctly rounded, so the results must have the same bits.
"""

from typing import NamedTuple

import numpy as np

from tests.support.data import bfloat16

DTYPES = [*map(np.dtype, "? i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8".split()), np.dtype(bfloat16)]
COMPARISONS = "less less_equal greater equal not_equal".split()
BITWISE = "bitwise_and bitwise_or bitwise_xor left_shift right_shift".split()
_FUNCTIONS = {
    1: "negative absolute sqrt floor sign invert".split(),
    2: [
        *"add subtract multiply".split() * 4,
        *"divide divide floor_divide remainder fmod minimum maximum power".split(),
        *COMPARISONS,
        *BITWISE,
    ],
    3: ["where"],
}
_NUMBERS = [0, 1, 2, 3, 7, -1, -5, 100, 128, 300, 70000, 2**31 + 5, 0.3, 0.99999, -2.5, 1e-3, 255.0, True]
_UNSIGNED = "floor_divide remainder fmod left_shift right_shift".split()  # beside uint64 they take no negative number


def is_number(value):
    return type(value) in (bool, int, float)


def random_argument(rng, length, dtypes=DTYPES):
    """An array, one of no axes, a NumPy scalar or a number. Small values and those of `_NUMBERS` are common."""
    form, dtype = (
        rng.choice(["array", "0-d", "scalar", "number"], p=[0.64, 0.08, 0.08, 0.2]),
        dtypes[rng.integers(len(dtypes))],
    )
    if form == "number":
        return _NUMBERS[rng.integers(len(_NUMBERS))]
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = rng.integers(low, high, length, dtype, True) >> rng.integers(0, 8 * dtype.itemsize, length).astype(
            dtype
        )
        values[1:5] = low, high, 0, 1
    elif dtype.kind == "b":
        values = rng.random(length) < 0.5
    else:
        with np.errstate(over="ignore"):
            values = np.where(rng.random(length) < 0.4, rng.choice(_NUMBERS, length), 9 * rng.standard_normal(length))
            values = values.astype(dtype)
    return values if form == "array" else values[0] if form == "scalar" else values[:1].reshape(())


def random_tree(rng, count, depth):
    if not depth:
        return str(rng.integers(count))
    arity = rng.choice([1, 2, 3], p=[0.17, 0.75, 0.08])
    name = _FUNCTIONS[arity][rng.integers(len(_FUNCTIONS[arity]))]
    operands = [random_tree(rng, count, depth - 1 if i == 0 else rng.integers(depth)) for i in range(arity)]
    if name == "power":
        return name, operands[0], int(rng.integers(4))
    if arity > 1 and rng.random() < 0.35:
        number = _NUMBERS[rng.integers(len(_NUMBERS))]
        operands[-1] = number if rng.random() < 0.8 else rng.choice([np.float32, np.float64, np.int64])(number)
    return name, *(operands[::-1] if arity == 2 and rng.random() < 0.5 else operands)


def applied(tree, arguments, library=np):
    """The formula in NumPy's words, which also trace, or in those of another library."""
    if isinstance(tree, tuple):
        return getattr(library, tree[0])(*[applied(each, arguments, library) for each in tree[1:]])
    return arguments[int(tree)] if isinstance(tree, str) else tree


class Refused(Exception):
    """NumPy refuses the formula, or has no rule for it."""


def _is_float(kind):
    return type(kind) is float if is_number(kind) else kind.kind in "fV"


def _numpys_type(name, kinds):
    """A kind is a dtype, or a number. NumPy itself is asked, with float16 for bfloat16."""
    halves = {each for each in kinds if not is_number(each) and _is_float(each) and each.itemsize == 2}
    samples = [type(x)(1) if is_number(x) else np.ones(1, "f2" if x in halves else x) for x in kinds]
    try:
        dtype = getattr(np, name)(*samples).dtype
    except TypeError:
        raise Refused from None
    if dtype.kind == "f" and not any(map(_is_float, kinds)):
        return np.dtype("f8")
    return dtype if dtype != "f2" else halves.pop() if len(halves) == 1 else np.dtype("f4")


class Expected(NamedTuple):
    values: np.ndarray
    is_defined: np.ndarray  # it is not where a widened step has left int64


class _Evaluation:
    def __init__(self, arguments, out_dtype):
        self.arguments, self.out_dtype, self.is_defined = arguments, out_dtype, np.True_

    def kind(self, tree):
        if not isinstance(tree, tuple):
            leaf = applied(tree, self.arguments)
            return leaf if is_number(leaf) else leaf.dtype
        name, kinds = tree[0], [self.kind(each) for each in tree[1:]]
        if not all(map(is_number, kinds)):
            return _numpys_type(name, [np.dtype("?"), *kinds[1:]] if name == "where" else kinds)
        if any(type(each) is bool for each in kinds):
            raise Refused  # Python's bools and NumPy's differ
        return np.ones((), _numpys_type(name, kinds)).item()

    def is_wide(self, tree):
        kind = self.kind(tree)
        if is_number(kind) or kind == "?":
            return False
        if isinstance(tree, tuple):
            return any(map(self.is_wide, tree[1 + (tree[0] == "where") :]))
        return kind.itemsize > 2 and kind != "f4"

    def work(self, dtype, operands):
        narrows = self.out_dtype == "f4" and not any(map(self.is_wide, operands))
        return np.dtype("f8" if self.out_dtype == "f8" or dtype == "f8" and not narrows else "f4")

    def value(self, tree, feeds_float):
        if not isinstance(tree, tuple):
            return applied(tree, self.arguments)
        name, kind, kinds = tree[0], self.kind(tree), [self.kind(each) for each in tree[1:]]
        on_floats = any(map(_is_float, kinds)) if name in COMPARISONS else _is_float(kind)
        values = [self.value(each, feeds_float or on_floats) for each in tree[1:]]
        if name == "where":
            condition, values = [np.asarray(values[0]) != 0], values[1:]
            function = lambda *branches: np.where(*condition, *branches)  # noqa: E731
        else:
            function = _whole_power(values.pop()) if name == "power" else getattr(np, name)
        if is_number(kind):
            exact = self._widened(name, function, values) if not on_floats else function(*map(np.float64, values))
            if not np.any(self.is_defined):
                raise Refused
            return np.asarray(exact).item()
        if name in COMPARISONS:
            return self._compared(function, tree[1:], kinds, values) if on_floats else function(*values)
        if on_floats:
            return function(*[_as(each, self.work(kind, tree[1 + (name == "where") :])) for each in values])
        if name in ("invert", *BITWISE[:3]) and kind == "?":
            return function(*[np.asarray(each) != 0 for each in values])
        if feeds_float:
            if kind == "u8" and name in _UNSIGNED and any(type(each) is int and each < 0 for each in values):
                raise Refused
            if name == "invert" and kind.kind == "u":
                name, function, values = "bitwise_xor", np.bitwise_xor, [*values, np.iinfo(kind).max]
            return self._widened(name, function, values)
        if kind != "?" and any(type(x) is int and not np.iinfo(kind).min <= x <= np.iinfo(kind).max for x in values):
            raise OverflowError
        return function(*[np.asarray(each).astype(kind) for each in values])

    def _widened(self, name, function, values):
        sizes = [np.abs(np.asarray(each).astype(float)) for each in values]
        result = function(*[np.asarray(each).astype("i8") for each in values])
        if name in ("add", "subtract", "multiply", "power"):
            sizes.append(np.abs(function(*[np.asarray(each).astype(float) for each in values])))
        elif name == "left_shift":
            sizes.append(sizes[0] * 2 ** np.minimum(sizes[1], 99))
        for each in sizes:
            self.is_defined = self.is_defined & (each < 2.0**63)
        return result

    def _compared(self, function, trees, kinds, values):
        dtype = _numpys_type("add", kinds)
        work = self.work(dtype, trees)
        a, b = (_as(each, work) for each in values)
        for i, (own, other) in enumerate([(a, b), (b, a)]):
            if is_number(kinds[i]) and _is_float(kinds[1 - i]):  # a value may be the number in its own precision
                nearest = _as(_as(values[i], dtype), work)
                number = np.where(other == nearest, nearest, own)
                return function(other, number) if i else function(number, other)
        return function(a, b)


def _whole_power(exponent):
    return lambda x: [np.ones_like(x), x, x * x, x * x * x][exponent]


def _as(value, dtype):
    value = np.asarray(value)
    if dtype == bfloat16 and value.dtype != "f4":  # by way of a float32 that is odd if it is inexact
        exact, single = value.astype("f8"), value.astype("f4")
        toward_zero = single.view("u4") - (abs(single) > abs(exact)).astype("u4")
        value = np.asarray(toward_zero | (single != exact)).view("f4")
    return (value.astype("f4") if value.dtype == bfloat16 else value).astype(dtype)


def expected(tree, arguments, out_dtype=None):
    """Raises `Refused`, or `OverflowError` if a number does not fit a step that wraps."""
    evaluation = _Evaluation(arguments, out_dtype)
    if is_number(dtype := evaluation.kind(tree)):
        raise Refused
    with np.errstate(all="ignore"):
        values = _as(evaluation.value(tree, out_dtype is not None), np.dtype(out_dtype or dtype))
    shape = np.broadcast_shapes(*map(np.shape, arguments))
    return Expected(np.broadcast_to(values, shape), np.broadcast_to(evaluation.is_defined, shape))
