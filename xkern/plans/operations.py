"""The elementwise operations, of which copies and fills are the simplest cases. Every family uses those."""

import functools
from collections.abc import Generator, Iterator
from typing import NamedTuple

import numpy as np

from xkern.core import dtypes
from xkern.core.arrays import temporary
from xkern.core.dtypes import DType
from xkern.core.view import CPU, View, view_of_numpy
from xkern.formulas.convert import convert
from xkern.formulas.graph import Graph, record

_LEAST_MASKED = 1 << 12  # elements. The CPU masks whole vectors faster than it scatters zeros


class Elementwise(NamedTuple):
    """outs = formula(*inputs). All have one shape and any strides. An input may be one number on the host, repeated."""

    formula: Graph
    outs: tuple[View, ...]
    inputs: tuple[View, ...]


class Sum(NamedTuple):
    """As `Elementwise`, with more results that are added up along neighbouring `axes`, in the order of `plans.sums`.

    The `totals` are dense, and have length 1 along those. An array is *wound* if its strides do not let it take them as
    one axis. Only an input may be, and only if they are the last axes and its last stride is 0 or 1.
    """

    formula: Graph
    outs: tuple[View, ...]
    totals: tuple[View, ...]
    inputs: tuple[View, ...]
    axes: range


@functools.cache
def _identity(dtype: DType) -> Graph:
    return record(lambda x: x, dtype)


@functools.cache
def _masked(dtype: DType) -> Graph:
    return record(lambda x, mask: x & mask, dtype, dtype)


def copy(source: View, target: View) -> Elementwise:
    bits = dtypes.unsigned(target.dtype.itemsize)
    return Elementwise(_identity(bits), (target.retype(bits),), (source.retype(bits),))


def fill(target: View, number: np.ndarray | None = None) -> Elementwise:
    """Fills with a 0-d array of the target's type, or else with zero."""
    constant = view_of_numpy(np.zeros((), target.dtype) if number is None else number)
    return copy(constant.broadcast_to(target.shape), target)


@functools.cache
def _conversion(source: DType, target: DType) -> Graph:
    return record(lambda x: convert(x, target), source)


def cast(source: View, target: View) -> Elementwise:
    """Copies, and converts to the target's type."""
    if source.dtype == target.dtype:
        return copy(source, target)
    return Elementwise(_conversion(source.dtype, target.dtype), (target,), (source,))


def converted(view: View, dtype: DType) -> Generator[Elementwise, None, View]:
    """Yields what converts an array to `dtype`, if anything must, and returns the result. A new one is dense."""
    if view.dtype == dtype:
        return view
    result = temporary(view.shape, dtype, view.place)
    yield cast(view, result)
    return result


def zero_padding(image: View, channels: int) -> Iterator[Elementwise]:
    """Clears the lanes of a canonical image's last block that hold no channel."""
    blocks, lanes, bits = image.shape[1], image.shape[5], dtypes.unsigned(image.dtype.itemsize)
    if channels == blocks * lanes:
        return
    last, live = image.slice(1, blocks - 1, blocks).retype(bits), channels % lanes
    if image.place != CPU or last.size < _LEAST_MASKED or live == lanes - 1:
        yield fill(last.slice(5, live, lanes))
        return
    mask = view_of_numpy(np.where(np.arange(lanes) < live, ~bits.type(0), 0).astype(bits))
    yield Elementwise(_masked(bits), (last,), (last, mask.broadcast_to(last.shape)))
