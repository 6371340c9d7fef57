"""ONNX's Resize (opset 19), GridSample (22) and LRN (13). Inputs are positional, and attributes are keywords."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xkern.compat import _onnx_rules
from xkern.core import checks, dtypes
from xkern.core.arrays import check_fits, view_of
from xkern.core.checks import shown
from xkern.core.errors import named
from xkern.core.hints import ArrayLike, ArrayT, Plain
from xkern.ops import sampling
from xkern.ops.apply import apply, apply_or_replay
from xkern.ops.elemwise import elemwise
from xkern.ops.lrn import Lrn, Options
from xkern.ops.output import CONVERTED
from xkern.ops.positions import map_parts
from xkern.ops.remap import Remap
from xkern.ops.resizing import ResizeByRule, RuleOptions
from xkern.ops.transfers import handed_back

__all__ = ["grid_sample", "lrn", "resize"]

Entries: TypeAlias = Sequence[float] | np.ndarray

_MODES = ("nearest", "linear", "cubic")
_COORDINATES = (
    *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel"),
    *("align_corners", "asymmetric", "tf_crop_and_resize"),
)
_POLICIES = {"stretch": None, "not_larger": min, "not_smaller": max}
_MOST_AXES_AT_ONCE = 3
_TOO_BIG = 2**63  # stands for any larger size, and keeps the arithmetic finite until the result is refused


class _Resize(ResizeByRule):
    name = "onnx.resize"


class _Axis(NamedTuple):
    source: int
    size: int
    scale: float = 1.0
    start: float = 0.0  # of the region of interest
    end: float = 1.0

    @property
    def changes(self) -> bool:
        return self != _Axis(self.source, self.source)


def resize(
    X: ArrayT | Plain,
    roi: Entries | None = None,
    scales: Entries | None = None,
    sizes: Entries | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str | bytes = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str | bytes = "stretch",
    mode: str | bytes = "nearest",
    nearest_mode: str | bytes = "round_prefer_floor",
) -> ArrayT:
    """Resizes any axes of `X` by `scales` or to `sizes`. These and `roi` are lists or NumPy arrays."""
    with named("onnx.resize"):
        view = view_of("X", X)
        mode = _choice("mode", mode, _MODES)
        coordinates = _choice("coordinate_transformation_mode", coordinate_transformation_mode, _COORDINATES)
        rounding = _choice("nearest_mode", nearest_mode, _onnx_rules.ROUNDINGS)
        cubic_a = checks.real("cubic_coeff_a", cubic_coeff_a)
        flags = checks.flag("antialias", antialias), checks.flag("exclude_outside", exclude_outside)
        rule = _onnx_rules.rule(mode, coordinates, rounding, *flags)
        if mode != "nearest":
            dtypes.require(f"the dtype of X, for mode {mode!r},", view.dtype, CONVERTED)
        elif antialias:
            raise ValueError("antialias needs mode 'linear' or 'cubic', got 'nearest'")
        fill = checks.real("extrapolation_value", extrapolation_value, finite=False)
        policy = _choice("keep_aspect_ratio_policy", keep_aspect_ratio_policy, _POLICIES)
        roi = roi if coordinates == "tf_crop_and_resize" else None
        wanted = _axes(view.shape, _chosen_axes(axes, view.ndim), roi, scales, sizes, policy)
        check_fits(tuple([axis.size for axis in wanted]), view.dtype, view.place)

    result, groups = view.owner, list(_groups(wanted))
    groups.sort(key=lambda group: math.prod(axis.scale for axis in wanted[group]))  # what shrinks goes first
    between = view.dtype if mode == "nearest" else dtypes.blending(view.dtype, view.dtype)
    for group in groups:
        dtype = view.dtype if group is groups[-1] else between
        result = _resize_group(result, group, wanted[group], cubic_a, RuleOptions(rule, "", dtype, fill=fill))
    return handed_back(result, X)


def grid_sample(
    X: ArrayT | Plain,
    grid: ArrayLike,
    *,
    align_corners: int = 0,
    mode: str | bytes = "linear",
    padding_mode: str | bytes = "zeros",
) -> ArrayT:
    """Samples `X`, which is (N, C, *size) with 1 to 3 spatial axes, at the positions from -1 to 1 in `grid`."""
    with named("onnx.grid_sample"):
        image, points = view_of("X", X), view_of("grid", grid)
        aligned, interpolation = checks.flag("align_corners", align_corners), _choice("mode", mode, _MODES)
        borders: dict[str, Any] = {
            "zeros": "constant",
            "border": "replicate",
            "reflection": "reflect_101" if aligned else "reflect",
        }
        border, rank = borders[_choice("padding_mode", padding_mode, borders)], image.ndim - 2
        if not 1 <= rank <= 3:
            raise ValueError(f"X must be (N, C, *size) with 1 to 3 spatial axes, got shape {image.shape}")
        if points.ndim != image.ndim or (points.shape[0], points.shape[-1]) != (image.shape[0], rank):
            raise ValueError(
                f"grid must have shape ({image.shape[0]}, *size, {rank}) and as many axes as X, got {points.shape}"
            )
    src, grid = image.owner, points.owner
    if rank == 1:  # as one row, sampled along its middle
        x = grid[:, None, :, 0]
        src, grid = src[:, :, None], (x, elemwise("lt", x, x))
    coordinates, layout = "normalized_align_corners" if aligned else "normalized", "NCDHW" if rank == 3 else "NCHW"
    options = sampling.Options(interpolation, border, coordinates, layout=layout, reads_all_taps=True)
    result = apply_or_replay(Remap, options, (src, *map_parts("onnx.grid_sample", grid), None), (0, None, None))
    return handed_back(result[:, :, 0] if rank == 1 else result, X)


def lrn(X: ArrayT | Plain, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> ArrayT:
    """Normalises `X`, which is (N, C, ...), over a window of `size` channels."""
    with named("onnx.lrn"):
        bias = checks.real("bias", bias)
    return apply_or_replay(Lrn, Options(size, alpha, beta, bias, "across", "after", None, None), (X,))


def _choice(name: str, given: object, valid: Collection[str]) -> Any:
    """The onnx package gives string attributes as bytes."""
    return checks.choice(name, given.decode(errors="replace") if isinstance(given, bytes) else given, valid)


def _chosen_axes(given: object, rank: int) -> Sequence[int]:
    if not rank:
        raise ValueError("X must have at least one axis, got a single number")
    axes = range(rank) if given is None else checks.integers("axes", given)
    if not all(-rank <= axis < rank for axis in axes) or len({axis % rank for axis in axes}) < len(axes):
        raise ValueError(f"axes must be distinct axes of X, from {-rank} to {rank - 1}, got {shown(given)}")
    return axes


def _entries(name: str, given: Entries | None, count: int) -> Entries | None:
    """Checks an optional input. An empty one counts as absent."""
    if given is not None and not checks.is_sequence(given):
        raise TypeError(f"{name} must be a list or a one-dimensional NumPy array, got {shown(given)}")
    if given is None or not len(given[:1]):
        return None
    if len(given[: count + 1]) != count:
        raise ValueError(f"{name} must have {count} entries for these axes, got {shown(given)}")
    return given


def _axes(
    shape: tuple[int, ...],
    chosen: Sequence[int],
    roi: Entries | None,
    scales: Entries | None,
    sizes: Entries | None,
    policy: str,
) -> list[_Axis]:
    count, sources = len(chosen), [shape[axis] for axis in chosen]
    scales, sizes = _entries("scales", scales, count), _entries("sizes", sizes, count)
    if (scales is None) == (sizes is None):
        raise ValueError(
            f"exactly one of scales and sizes must be given, got {'both' if sizes is not None else 'neither'}"
        )
    if scales is not None:
        factors = [checks.real("each entry of scales", each) for each in scales]
        if min(factors) <= 0:
            raise ValueError(f"each entry of scales must be above 0, got {shown(scales)}")
        lengths = [int(min(n * factor, _TOO_BIG)) for n, factor in zip(sources, factors, strict=True)]
    else:
        lengths = [min(each, _TOO_BIG) for each in checks.integers("sizes", sizes, least=0)]
        factors = [length / n if n else 1.0 for n, length in zip(sources, lengths, strict=True)]
        if common := _POLICIES[policy]:
            factors = [common(factors)] * count
            lengths = [int(factors[0] * n + 0.5) for n in sources]
    roi = _entries("roi", roi, 2 * count)
    bounds = [0.0] * count + [1.0] * count if roi is None else [checks.real("each entry of roi", each) for each in roi]
    axes = [_Axis(n, n) for n in shape]
    for i, axis in enumerate(chosen):
        axes[axis] = _Axis(sources[i], lengths[i], factors[i], bounds[i], bounds[count + i])
    return axes


def _groups(axes: Sequence[_Axis]) -> Iterator[slice]:
    """Yields runs of neighbouring axes that one pass can resize, holding all that change. If none does, one copies."""
    changing = [i for i, axis in enumerate(axes) if axis.changes] or [len(axes) - 1]
    while changing:
        group = [i for i in changing if i > changing[-1] - _MOST_AXES_AT_ONCE]
        changing = changing[: -len(group)]
        yield slice(group[0], group[-1] + 1)


def _resize_group(array: Any, group: slice, axes: Sequence[_Axis], cubic_a: float, options: RuleOptions) -> Any:
    """The axes before the group are the batch, and those after it the channels."""
    before, after, size = array.shape[: group.start], array.shape[group.stop :], tuple([axis.size for axis in axes])
    spatial = "DHW"[-len(axes) :]
    if len(before) == 2 and not after:  # merging the two would copy a channels-last view
        layout = f"NC{spatial}"
    else:
        layout, array = f"N{spatial}C", array.reshape(math.prod(before), *array.shape[group], math.prod(after))
    numbers = tuple([(axis.scale, axis.start, axis.end, cubic_a) for axis in axes])
    result = apply(_Resize, options._replace(layout=layout), (array,), (size, numbers))
    return result.reshape(*before, *size, *after)
