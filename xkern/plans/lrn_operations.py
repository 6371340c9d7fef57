"""What the back ends know of a call of lrn or its gradient."""

import enum
import functools
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from xkern.core import dtypes
from xkern.core.dtypes import DType
from xkern.core.integers import ceil_div
from xkern.core.view import View
from xkern.formulas.lrn import Numbers

# A window of up to this many terms along an axis is summed from first to last. A wider one is summed as a tree.
MOST_TAPS = 64


class Step(enum.IntEnum):
    """What happens to each element between two sums. The gradient has three steps, and the forward pass two."""

    SQUARE = 0
    NORMALISE = 1
    GRADIENT_TERMS = 2
    GRADIENT = 3

    @property
    def has_power(self) -> bool:
        return self in (Step.NORMALISE, Step.GRADIENT_TERMS)

    @property
    def is_last(self) -> bool:
        return self in (Step.NORMALISE, Step.GRADIENT)


class Reach(NamedTuple):
    """How far the window reaches along one of an array's axes."""

    axis: int
    before: int
    after: int


class WindowAxis(NamedTuple):
    """An axis of a dense array, along which the window of p is p - before … p + after. Neither reaches `length`."""

    length: int
    stride: int
    before: int
    after: int

    @property
    def taps(self) -> int:
        return self.before + self.after + 1

    @property
    def period(self) -> int:
        return self.length * self.stride

    def mirrored(self) -> "WindowAxis":
        return self._replace(before=self.after, after=self.before)


class Geometry(NamedTuple):
    """The windows in a dense array of `size` elements. `axes` are summed in turn, and their strides grow.

    With a `block`, the one axis counts channels, which lie `block` together, and its stride is that between blocks.
    """

    size: int
    axes: tuple[WindowAxis, ...]
    block: int = 0

    @property
    def rows(self) -> int:
        """Returns the length of the last axis in memory."""
        return ceil_div(self.axes[-1].length, self.block or 1)

    @property
    def is_wide(self) -> bool:
        return any(axis.taps > MOST_TAPS for axis in self.axes)


class Plan(NamedTuple):
    geometry: Geometry
    dtype: DType
    backward: bool
    numbers: Numbers

    @property
    def three_quarters(self) -> bool:
        return self.numbers.is_three_quarters


class Taps(NamedTuple):
    """`count` terms for element i: those of `source` at i + first, i + first + stride and so on."""

    source: View
    first: int
    stride: int
    count: int  # type: ignore[assignment]


class Normalise(NamedTuple):
    """The whole operator or its gradient, on flat arrays. The forward pass has `x` for `g`."""

    plan: Plan
    x: View
    g: View
    out: View

    @property
    def is_in_place(self) -> bool:
        return self.out.owner is self.x.owner or self.out.owner is self.g.owner


class AddTaps(NamedTuple):
    """Sums, from zero and in order, those of each element's taps that lie in its own `period` of the array."""

    out: View
    period: int
    first: Taps
    second: Taps


class ApplyStep(NamedTuple):
    """One step on flat arrays. The last writes `out`, and the others replace `sums` with the next terms."""

    step: Step
    plan: Plan
    sums: View
    x: View
    g: View
    own: View
    out: View


def _nearest(exact: Fraction | float, dtype: DType) -> float:
    try:
        return float(dtypes.rounded(float(exact), dtype))
    except OverflowError:
        return np.inf if exact > 0 else -np.inf


@functools.lru_cache(maxsize=256)
def numbers(alpha: float, beta: float, k: float, divisor: int, dtype: DType) -> Numbers:
    """Returns the parameters, each rounded to the type of the arithmetic."""
    scale, limit = Fraction(alpha) / divisor, np.finfo(dtype).maxexp - 4
    high = 2.0 ** (limit / max(abs(beta), 1)) if abs(beta) < 2**20 else 1.0
    exponent = 0.0 - min(max(beta, -(2.0**limit)), 2.0**limit)  # finite, so that its product with log 1 is 0
    exact: list[Fraction | float] = [k + 0.0, scale, exponent, -2 * scale * Fraction(beta), 1 / high, high]  # no -0.0
    return Numbers(*[_nearest(each, dtype) for each in exact])
