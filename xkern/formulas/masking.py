"""Missing data and alpha. Each sample has a weight of its own, besides the filter's.

The weighed samples and their weights are both filtered, in the same order, and the first sum is divided by the second.
"""

from xkern.core.dtypes import DType, is_float
from xkern.formulas.convert import convert
from xkern.formulas.value import Value, isnan, where


def weighed_by_presence(sample: Value, nodata: Value, work: DType) -> tuple[Value, Value]:
    """Returns the term and its weight, 1 or 0. The sample has the type of `nodata`, or else is a float."""
    if is_float(sample.dtype):
        sample, nodata = convert(sample, work), convert(nodata, work)
        is_missing = (sample == nodata) | (isnan(sample) & isnan(nodata))
    else:
        is_missing, sample = sample == nodata, convert(sample, work)
    return where(is_missing, 0, sample), where(is_missing, 0, sample.like(1))


def mean_of_present(total: Value, weight: Value, least: Value) -> tuple[Value, Value]:
    """Returns the mean, and whether the result is `nodata` instead, with no post-ops.

    `least` is `Masking.least` times the sum of all the filter's weights.
    """
    return total / weight, (weight <= 0) | (weight < least)


def off_nodata(value: Value, below: Value, above: Value) -> Value:
    """Keeps a valid value from rounding to `nodata`, whose neighbours in the result's type are `below` and `above`.

    Between them it takes the nearer. One that the type lacks is NaN.
    """
    is_between = ~((value <= below) | (value >= above) | isnan(value))
    nearer = where((value - below < above - value) | isnan(above), below, above)
    return where(is_between, nearer, value)


def weighed_by_alpha(colour: Value, alpha: Value, work: DType) -> tuple[Value, Value]:
    """Returns the term and its weight. The colour of a transparent pixel has no effect, even if it is NaN."""
    weight = convert(alpha, work)
    term = convert(colour, work) * weight
    return where(weight == 0, 0, term) if is_float(colour.dtype) else term, weight


def straight_colour(total: Value, alpha: Value) -> Value:
    """Returns a colour of the result, given its alpha, which is the sum of the weights."""
    return where(alpha <= 0, 0, total / alpha)
