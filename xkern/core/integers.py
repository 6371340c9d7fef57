"""Integer arithmetic that planning code shares."""


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def round_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit
