"""float16 conversions in integer arithmetic, for processors that have no instruction for them."""

from xkern.core.dtypes import float16, float32, uint16, uint32
from xkern.formulas.value import Value, isnan, minimum, where


def from_half(x: Value) -> Value:
    bits = x.view(uint16).astype(uint32)
    magnitude = (bits & 0x7FFF) << 13
    finite = (magnitude.view(float32) * 2.0**112).view(uint32)
    return (where(magnitude >= 0x7C00 << 13, magnitude | 0x7F800000, finite) | (bits & 0x8000) << 16).view(float32)


def to_half(x: Value) -> Value:
    size = abs(x)
    bits = size.view(uint32)
    normal = (bits - (112 << 23) + 0xFFF + ((bits >> 13) & 1)) >> 13
    # The spacing of floats beside 0.5 is that of subnormal halves, so the addition does the rounding.
    subnormal = (size + 0.5).view(uint32) - 0x3F000000
    magnitude = where(isnan(x), 0x7E00, where(size < 2.0**-14, subnormal, minimum(normal, 0x7C00)))
    return (magnitude | (x.view(uint32) >> 16) & 0x8000).astype(uint16).view(float16)
