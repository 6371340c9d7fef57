"""SciPy's geometric functions. Each finds its positions by SciPy's own steps, whose rounding decides ties and edges."""

import functools
import math
import operator
import warnings
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from xkern.compat.ndimage._arguments import PerAxis, borders_of, frozen, on_host, per_axis, spline_order
from xkern.compat.ndimage._arrays import Array, Output, converted, library_of, produce, read
from xkern.compat.ndimage._passes import Passes
from xkern.compat.ndimage._sampling import Interpolation, Mapping, Matrix, Spline, Stretching, Warping
from xkern.core import dtypes
from xkern.core.arrays import place_name, view_of
from xkern.core.checks import shown
from xkern.core.errors import refusal
from xkern.ops.devices import to_device
from xkern.ops.primitive import Shape

_kept = functools.lru_cache(maxsize=256)


@functools.lru_cache(maxsize=256, typed=True)
def _spline(order: int, mode: str, prefilter: bool) -> Spline:
    borders_of(mode)
    return Spline(spline_order(order), mode, prefilter)


def _source(given: ArrayLike) -> Array:
    src = read("input", given)
    if not src.ndim:
        raise refusal(RuntimeError("input must have at least one axis"))
    return src


def map_coordinates(
    input: ArrayLike,
    coordinates: ArrayLike,
    output: Output = None,
    order: int = 3,
    mode: str = "constant",
    cval: complex = 0.0,
    prefilter: bool = True,
) -> Array:
    """Interpolates at the points whose positions along axis i are `coordinates[i]`."""
    spline, src = _spline(frozen(order), frozen(mode), bool(prefilter)), _source(input)
    points = read("coordinates", coordinates)
    if points.dtype.kind == "c":
        raise refusal(TypeError(f"coordinates must be real, got {points.dtype}"))
    if points.ndim < 2 or len(points) != src.ndim:
        raise refusal(RuntimeError(f"coordinates must have shape ({src.ndim}, ...) for this input, got {points.shape}"))
    if points.dtype.kind != "f":
        points = converted(points, dtypes.float64)
    if library_of(points) is not library_of(src):
        points = to_device(points, place_name(view_of("input", src.real).place))
    return produce(Mapping(spline, points).run, src, output, points.shape[1:], cval)


def _with_offsets(matrix: np.ndarray, offset: PerAxis[float], rank: int, result_rank: int) -> Matrix:
    """Returns a 2-D matrix's rows, each with its offset last."""
    rows = matrix.tolist()
    if matrix.shape == (rank + 1, rank + 1):
        if (last := rows.pop()) != [0] * rank + [1]:
            raise refusal(ValueError(f"the last row of a homogeneous matrix must be {[0] * rank + [1]}, got {last}"))
    if len(rows) == rank and matrix.shape[1] == rank + 1:
        columns = rank
    else:
        columns, offsets = matrix.shape[1], per_axis("offset", offset, rank)
        rows = [[*row, float(own)] for row, own in zip(rows, offsets, strict=True)] if len(rows) == rank else []
    if not rows or columns != result_rank:
        raise refusal(
            RuntimeError(f"matrix must map {result_rank} axes of the output to {rank}, got shape {matrix.shape}")
        )
    return rows


def _affine(spline: Spline, source: Shape, shape: Shape, rows: Matrix) -> Interpolation:
    """Leaves out the axes that do not move, and takes the axes one by one if they do not mix."""
    axes = range(len(source))
    if len(shape) != len(source):
        return Warping(spline, len(source), tuple(axes), shape, rows)
    mixed = {axis for i in axes for j in axes if i != j and rows[i][j] for axis in (i, j)}
    if not mixed:
        return Stretching(spline, source, shape, tuple([(0.0, rows[i][i], rows[i][-1]) for i in axes]))
    if len(mixed) == len(source) or not spline.interpolates:
        return Warping(spline, len(source), tuple(axes), shape, rows)
    moving = tuple([i for i in axes if i in mixed or rows[i][i] != 1 or rows[i][-1] or source[i] != shape[i]])
    matrix = [[rows[i][j] for j in (*moving, -1)] for i in moving]
    return Warping(spline, len(source), moving, tuple([shape[i] for i in moving]), matrix)


@_kept
def _transformation(
    spline: Spline, source: Shape, shape: Shape, entries: bytes, matrix_shape: Shape, offset: PerAxis[float]
) -> Interpolation:
    matrix, rank = np.frombuffer(entries).reshape(matrix_shape), len(source)
    if not shape or min(shape) < 0:
        raise refusal((ValueError if shape else RuntimeError)(f"output_shape must be one or more lengths, got {shape}"))
    if matrix.ndim == 2:
        return _affine(spline, source, shape, _with_offsets(matrix, offset, rank, len(shape)))
    if matrix_shape != (rank,) or len(shape) != rank:
        raise refusal(RuntimeError(f"matrix must be 2-D, or the diagonal for {rank} axes, got shape {matrix_shape}"))
    pairs = zip(matrix.tolist(), map(float, per_axis("offset", offset, rank)), strict=True)
    numbers = [(own / factor, factor, 0.0) if factor else (0.0, 0.0, own) for factor, own in pairs]
    return Stretching(spline, source, shape, tuple(numbers))


def affine_transform(
    input: ArrayLike,
    matrix: ArrayLike,
    offset: PerAxis[float] = 0.0,
    output_shape: Iterable[int] | None = None,
    output: Output = None,
    order: int = 3,
    mode: str = "constant",
    cval: complex = 0.0,
    prefilter: bool = True,
) -> Array:
    """Interpolates at `matrix @ index + offset` for each index of the result.

    The matrix may also be homogeneous, hold the offset as its last column, or be only a diagonal.
    """
    spline, src = _spline(frozen(order), frozen(mode), bool(prefilter)), _source(input)
    if output_shape is not None:
        shape = tuple(map(operator.index, output_shape))
    else:
        shape = output.shape if isinstance(output, library_of(src).ndarray) else src.shape
    entries = on_host(matrix).astype(np.float64, copy=False)
    call = _transformation(spline, src.shape, shape, entries.tobytes(), entries.shape, frozen(offset))
    return produce(call.run, src, output, shape, cval)


@_kept
def _shifting(spline: Spline, shape: Shape, shift: PerAxis[float]) -> Interpolation:
    numbers = [(-float(each), 1.0, 0.0) for each in per_axis("shift", shift, len(shape))]
    return Stretching(spline, shape, shape, tuple(numbers))


def shift(
    input: ArrayLike,
    shift: PerAxis[float],
    output: Output = None,
    order: int = 3,
    mode: str = "constant",
    cval: complex = 0.0,
    prefilter: bool = True,
) -> Array:
    """Moves the contents by `shift` samples toward the end of each axis."""
    spline, src = _spline(frozen(order), frozen(mode), bool(prefilter)), _source(input)
    return produce(_shifting(spline, src.shape, frozen(shift)).run, src, output, src.shape, cval)


@_kept
def _zooming(spline: Spline, source: Shape, shape: Shape, grid_mode: bool) -> Interpolation:
    if min(shape) < 0:
        raise refusal(ValueError(f"zoom must not be negative, and would give the shape {shape}"))
    pairs = zip(source, shape, strict=True)
    if grid_mode:
        numbers = [(0.5, old / new if new else 1.0, -0.5) for old, new in pairs]
    else:
        numbers = [(0.0, (old - 1) / (new - 1) if new != 1 else 1.0, 0.0) for old, new in pairs]
    return Stretching(spline, source, shape, tuple(numbers))


def zoom(
    input: ArrayLike,
    zoom: PerAxis[float],
    output: Output = None,
    order: int = 3,
    mode: str = "constant",
    cval: complex = 0.0,
    prefilter: bool = True,
    *,
    grid_mode: bool = False,
) -> Array:
    """Resizes by a factor. The centres of the corner pixels are aligned, or with `grid_mode` their outer edges."""
    spline, src = _spline(frozen(order), frozen(mode), bool(prefilter)), _source(input)
    factors = per_axis("zoom", on_host(zoom) if isinstance(zoom, library_of(src).ndarray) else zoom, src.ndim)
    if prefilter and factors.count(1) == src.ndim:
        return produce(Passes(src.ndim, []).run, src, output, src.shape, cval)
    # A factor that is a float32 is multiplied as one, which may decide the rounding.
    shape = tuple(map(round, map(operator.mul, src.shape, factors)))
    call = _zooming(spline, src.shape, shape, bool(grid_mode))
    if grid_mode and mode in ("constant", "wrap"):
        warnings.warn(f"It is recommended to use mode 'grid-{mode}' with grid_mode, and not {mode!r}", stacklevel=2)
    return produce(call.run, src, output, shape, cval)


def _cosine_and_sine(degrees: float) -> tuple[float, float]:
    """Whole quarter turns are taken out first, so that they are exact."""
    if not math.isfinite(degrees):
        raise refusal(ValueError(f"angle must be finite, got {degrees}"))
    within_turn = abs(math.fmod(degrees, 360))
    quarters = math.floor(within_turn / 90 + 0.5)
    rest = math.radians(within_turn - 90 * quarters)
    cosine, sine = math.cos(rest), math.sin(rest)
    for _ in range(quarters):
        cosine, sine = -sine, cosine
    return cosine, -sine if degrees < 0 else sine


def _plane(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    if rank < 2:
        raise refusal(ValueError(f"input must have at least 2 axes, got {rank}"))
    is_valid = len(axes) == 2 and all([float(axis).is_integer() and -rank <= axis < rank for axis in axes])
    if not is_valid or axes[0] % rank == axes[1] % rank:
        raise refusal(ValueError(f"axes must be two different axes of the {rank} of input, got {shown(axes)}"))
    return tuple(sorted([int(axis) % rank for axis in axes]))


@_kept
def _rotation(
    spline: Spline, source: Shape, angle: float, axes: Sequence[int], reshape: bool
) -> tuple[Interpolation, Shape]:
    first, second = plane = _plane(axes, len(source))
    cosine, sine = _cosine_and_sine(angle)
    size = height, width = source[first], source[second]
    if reshape:
        spans = abs(cosine) * height + abs(sine) * width, abs(sine) * height + abs(cosine) * width
        size = int(spans[0] + 0.5), int(spans[1] + 0.5)
    # NumPy multiplies, as it does for SciPy, since it may or may not fuse the steps.
    down, across = (np.array([[cosine, sine], [-sine, cosine]]) @ [(size[0] - 1) / 2, (size[1] - 1) / 2]).tolist()
    matrix = [[cosine, sine, (height - 1) / 2 - down], [-sine, cosine, (width - 1) / 2 - across]]
    shape = list(source)
    shape[first], shape[second] = size
    return Warping(spline, len(source), plane, size, matrix), tuple(shape)


def rotate(
    input: ArrayLike,
    angle: float,
    axes: Sequence[int] = (1, 0),
    reshape: bool = True,
    output: Output = None,
    order: int = 3,
    mode: str = "constant",
    cval: complex = 0.0,
    prefilter: bool = True,
) -> Array:
    """Turns the plane of two `axes` by an `angle` in degrees. With `reshape`, the result grows to hold all of it."""
    spline, src = _spline(frozen(order), frozen(mode), bool(prefilter)), read("input", input)
    call, shape = _rotation(spline, src.shape, float(angle), frozen(axes), bool(reshape))
    return produce(call.run, src, output, shape, cval)
