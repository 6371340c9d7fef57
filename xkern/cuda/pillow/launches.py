"""Three launches for up to `_ROOM` images: one lists the taps, and one makes each pass. Nearest needs only one pass."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np

from xkern.core.arrays import temporary
from xkern.core.dtypes import DType, arithmetic, bool_, float64, int32, int64, uint8, unsigned
from xkern.core.integers import ceil_div, round_up
from xkern.core.view import View
from xkern.cuda.jit.emit import Formula
from xkern.cuda.jit.parameters import Int, Memory
from xkern.cuda.jit.program import Definitions
from xkern.cuda.runtime import launch
from xkern.formulas import pillow
from xkern.formulas.taps import Stretch, Taps
from xkern.formulas.value import Value, where
from xkern.plans.backend import Steps
from xkern.plans.pillow_operations import Picture, Span, most_taps, reach

_ROOM = 256  # addresses of sources, which must be among a launch's 4 kB of parameters
_THREADS, _WARP = 256, 32
_MOST_BLOCKS = 1 << 14  # of one image, whose threads then loop

# These two are the structs of pillow.cuh.
_LINE = np.dtype(
    [("low", float64), ("scale", float64)]
    + [(name, int64) for name in ("source", "count", "first_output", "place", "first_sample", "table", "stride")]
    + [(name, int64) for name in ("first_read", "read")]
)
_PICTURE = np.dtype([("lines", _LINE, 2), *[(name, int64) for name in ("first_axis", "middle", "channels", "step")]])


class TapsArguments(NamedTuple):
    pictures: Annotated[Memory, "const void*"]
    tables: Annotated[Memory, "int32*"]


class PassArguments(NamedTuple):
    sources: Annotated[Sequence[Annotated[Memory, "const uint8*"]], _ROOM]
    pictures: Annotated[Memory, "const void*"]
    tables: Annotated[Memory, "const int32*"]
    middle: Annotated[Memory, "uint32*"]
    out: Annotated[Memory, "Out*"]
    normalisation: Annotated[Memory, "const float64*"]
    height: int
    width: int
    out_channels: Int
    strides: Annotated[Sequence[int], 4]


def _taps(interpolation: str, output: Value, source: Value, low: Value, scale: Value) -> Taps:
    return pillow.filtered(output, Stretch(source, source, (low, scale), float64), interpolation)


@launch.kernel("pillow_taps", TapsArguments)
def _list_taps(interpolation: str) -> Definitions:
    axis = int64, int64, float64, float64
    return {
        "Index": int64,
        "PICKS": interpolation == "nearest",
        "window": Formula(lambda *given: list(_taps(interpolation, *given)[:2]), *axis),
        "weight": Formula(lambda index, *given: _taps(interpolation, *given).weight(index), int64, *axis),
        "fixed_point": Formula(pillow.fixed_point, float64, float64),
    }


@launch.kernel("pillow_pass", PassArguments)
def _make_pass(is_first: bool, is_last: bool, premultiplies: bool, dtype: DType, normalises: bool) -> Definitions:
    work, numbers = arithmetic(dtype), len(pillow.Normalisation._fields)

    def normalised(sample: Value, is_fill: Value, own: list[Value]) -> Value:
        given = pillow.Normalisation(*[each.astype(work) for each in own])
        return pillow.normalised(where(is_fill, given.fill, sample.astype(work)), given, dtype)

    return {
        **{"Index": int64, "Out": dtype, "NORMALISES": normalises, "NUMBERS": numbers},
        **{"IS_FIRST": is_first, "IS_LAST": is_last, "PREMULTIPLIES": premultiplies},
        **{"WEIGHT_BITS": pillow.WEIGHT_BITS, "HALF": pillow.HALF},
        "premultiplied": Formula(pillow.premultiplied, int32, int32),
        "normalised": Formula(normalised, int32, bool_, (float64, numbers)),
        "straight": Formula(pillow.straight, int32, int32),
    }


def _describe(
    interpolation: str, pictures: Sequence[Picture], sources: Sequence[View]
) -> tuple[np.ndarray, int, list[int]]:
    """Returns the records, the words of all tables, and the pixels of each image between its passes."""
    records, words, between, middle = [], 0, [], 0

    def line(span: Span, stride: int) -> tuple[float, ...]:
        nonlocal words
        table, (first, end) = words, reach(span, interpolation)
        words += round_up(span.count, _WARP) * (2 + most_taps(span, interpolation))
        source, low, scale, *places = span
        return low, scale, source, *places, table, stride, first, end - first

    for (rows, columns, rows_first), source in zip(pictures, sources, strict=True):
        lines = line(rows, source.strides[0]), line(columns, source.strides[1])
        between.append(int(rows.count * lines[1][-1] if rows_first else lines[0][-1] * columns.count))
        records.append((list(lines), 0 if rows_first else 1, middle, source.shape[2], source.strides[2]))
        middle += round_up(between[-1], _WARP)
    return np.array(records, _PICTURE), words, between


def _grid(threads: int, images: int) -> tuple[int, int]:
    return min(ceil_div(threads, _THREADS), _MOST_BLOCKS), images


def resize(
    interpolation: str,
    premultiplies: bool,
    pictures: Sequence[Picture],
    sources: Sequence[View],
    out: View,
    normalisation: np.ndarray | None,
) -> Steps:
    picks, (_, height, width, channels) = interpolation == "nearest", out.shape
    for first in range(0, len(sources), _ROOM):
        own = list(sources[first : first + _ROOM])
        records, words, between = _describe(interpolation, pictures[first : first + _ROOM], own)
        tables, longest = temporary((words,), int32, out.place), int(records["lines"]["count"].max())
        grid = ceil_div(longest, _THREADS), len(own), 2
        yield _list_taps(interpolation).launch(grid, _THREADS, TapsArguments(records, tables))
        middle = None if picks else temporary((sum(between) + _WARP * len(own),), unsigned(4), out.place)
        part = out.slice(0, first, first + len(own))
        arguments = PassArguments(
            own, records, tables, middle, part, normalisation, height, width, channels, out.strides
        )
        if not picks:
            early = _make_pass(True, False, premultiplies, uint8, False)
            yield early.launch(_grid(max(between), len(own)), _THREADS, arguments._replace(out=None))
        last = _make_pass(picks, True, premultiplies, out.dtype, normalisation is not None)
        yield last.launch(_grid(height * width, len(own)), _THREADS, arguments)
