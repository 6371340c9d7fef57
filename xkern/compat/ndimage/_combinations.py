"""Filters that combine the results of several `Passes`, with the arithmetic of the result's type as in SciPy."""

import functools
import operator
from collections.abc import Sequence

from xkern import math as xm
from xkern.compat.ndimage._arrays import Array, Output, delivered, destination, part_type, parts_of, produce
from xkern.compat.ndimage._passes import Passes, assigned
from xkern.core import dtypes
from xkern.core.dtypes import DType
from xkern.formulas.expression import Term
from xkern.ops.apply import apply_or_replay
from xkern.ops.binding import pinned
from xkern.ops.fuse import Fused, fuse
from xkern.ops.fused_primitives import Fuse, Options


@fuse
def _sum(*terms: Term) -> Term:
    return functools.reduce(operator.add, terms)


@fuse
def _any(*terms: Term) -> Term:
    return functools.reduce(operator.or_, terms)


@fuse
def _sum_of_squares(*terms: Term) -> Term:
    return functools.reduce(operator.add, [each * each for each in terms])


_length = fuse(lambda *terms: xm.sqrt(_sum_of_squares(*terms)))
_whole_root = fuse(lambda square: xm.floor(xm.sqrt(square * 1.0)))
_difference = fuse(lambda a, b: a - b)
_plus_complex_square = fuse(lambda real, imaginary, a, b: (real + (a * a - b * b), imaginary + 2 * a * b))


@fuse
def _complex_root(real: Term, imaginary: Term) -> tuple[Term, Term]:
    """The larger part comes from a sum without cancellation, and the smaller from that."""
    scale = xm.maximum(abs(real), abs(imaginary))
    larger = xm.sqrt((abs(real) + scale * _length(real / scale, imaginary / scale)) / 2)
    larger, smaller = (xm.where(scale == 0, 0, each) for each in (larger, abs(imaginary) / (2 * larger)))
    second = xm.where(real < 0, larger, smaller)
    return xm.where(real < 0, smaller, larger), xm.where(imaginary < 0, -second, second)


@functools.cache
def _options(formula: Fused, count: int, dtype: DType) -> Options:
    return pinned(Options(formula.expression(count).text, dtype))


def _combined(formula: Fused, terms: Sequence[Array], out: Array | None) -> Array:
    """Writes a formula of the terms to `out`, or else over the first of them."""
    return apply_or_replay(
        Fuse, _options(formula, len(terms), terms[0].dtype), terms, (), terms[0] if out is None else out
    )


def total(terms: Sequence[Passes], src: Array, output: Output, cval: complex) -> Array:
    def compute(src: Array, dtype: DType, cval: float, out: Array | None) -> Array:
        if not terms:
            return assigned(src, dtype, out)
        results = [each.run(src, dtype, cval, None) for each in terms]
        return _combined(_any if dtype.kind == "b" else _sum, results, out)

    return produce(compute, src, output, src.shape, cval)


def magnitude(terms: Sequence[Passes], src: Array, output: Output, cval: complex) -> Array:
    def compute(src: Array, dtype: DType, cval: float, out: Array | None) -> Array:
        results = [each.run(src, dtype, cval, None) for each in terms]
        if dtypes.is_float(dtype):
            return _combined(_length, results, out)
        return _combined(_whole_root, [_combined(_sum_of_squares, results, None)], out)

    if not terms or src.dtype.kind == "b" and output is None:
        return total(terms, src, output, cval)
    if src.dtype.kind != "c":
        return produce(compute, src, output, src.shape, cval)
    out, dtype = destination(src, output, src.shape, True)
    squares = 0.0, 0.0
    for each in terms:
        squares = _plus_complex_square(*squares, *_filtered_parts(each, src, dtype, cval))
    return delivered(list(_complex_root(*squares)), dtype, out)


def _filtered_parts(passes: Passes, src: Array, dtype: DType, cval: complex) -> list[Array]:
    fills = complex(cval).real, complex(cval).imag
    return [
        produce(passes.run, x, part_type(dtype), x.shape, fill) for x, fill in zip(parts_of(src), fills, strict=False)
    ]


def complex_product(real: Passes, imaginary: Passes, src: Array, output: Output, cval: complex) -> Array:
    """Filters with complex weights, given their two parts."""
    out, dtype = destination(src, output, src.shape, True)
    by_real, by_imaginary = (_filtered_parts(each, src, dtype, cval) for each in (real, imaginary))
    if src.dtype.kind != "c":
        return delivered([*by_real, *by_imaginary], dtype, out)
    return delivered([_difference(by_real[0], by_imaginary[1]), _sum(by_imaginary[0], by_real[1])], dtype, out)
