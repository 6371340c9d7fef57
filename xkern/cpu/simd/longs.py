"""Conversions between vectors of int64 and of float64, which LLVM takes apart lane by lane before AVX-512.

Both go by halves of 32 bits. A half is an integer in the low bits of a float that is large enough.
"""

import numpy as np

from xkern.core.dtypes import float64, int64, uint64
from xkern.formulas.value import Value, trunc

_LOW, _HIGH = 2.0**52, 2.0**84 + 2.0**63  # the second also lifts the signed high half above 0
_ALIGNER = 1.5 * 2.0**52  # leaves an integer of either sign in the low bits of a sum


def _bits(number: float) -> int:
    return int(np.float64(number).view(int64))


def from_long(x: Value) -> Value:
    """Only the last addition rounds."""
    low, high = x & 0xFFFFFFFF | _bits(_LOW), (x.view(uint64) >> 32) ^ _bits(_HIGH)
    return (high.view(float64) - (_HIGH + _LOW)) + low.view(float64)


def to_long(x: Value) -> Value:
    """Truncates a float that int64 holds."""
    whole = trunc(x)
    high = whole * 2.0**-32 + _ALIGNER
    low = (whole - (high - _ALIGNER) * 2.0**32) + _ALIGNER
    return (high.view(int64) << 32) + (low.view(int64) - _bits(_ALIGNER))
