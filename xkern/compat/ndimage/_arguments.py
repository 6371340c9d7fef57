"""Reads the arguments that are not images, and raises the types of error that SciPy does."""

import operator
from collections.abc import Hashable, Iterable
from typing import NamedTuple, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from xkern.core.checks import shown
from xkern.core.conversion import is_instance
from xkern.core.errors import refusal
from xkern.ops.devices import to_device

T = TypeVar("T")
PerAxis: TypeAlias = T | Iterable[T]  # one value for all axes, or one for each
Axes: TypeAlias = PerAxis[int] | None

_PLAIN = frozenset([int, float, str, type(None)])


class Mode(NamedTuple):
    """The border of xkern that one of SciPy's modes stands for, in each of its three uses."""

    in_filters: str
    in_prefilter: str
    of_taps: str  # in interpolation, where the position itself may have been moved or refused before


_MODES = {
    "reflect": Mode("reflect", "reflect", "reflect"),
    "grid-mirror": Mode("reflect", "reflect", "reflect"),
    "mirror": Mode("reflect_101", "reflect_101", "reflect_101"),
    "nearest": Mode("replicate", "reflect", "replicate"),
    "constant": Mode("constant", "reflect_101", "reflect_101"),
    "grid-constant": Mode("constant", "reflect_101", "constant"),
    "wrap": Mode("wrap", "reflect_101", "reflect_101"),
    "grid-wrap": Mode("wrap", "wrap", "wrap"),
}


def borders_of(mode: object) -> Mode:
    if not isinstance(mode, str) or mode not in _MODES:
        raise refusal(RuntimeError(f"mode must be one of {', '.join(map(repr, _MODES))}, got {shown(mode)}"))
    return _MODES[mode]


def spline_order(order: int, least: int = 0) -> int:
    if not least <= order <= 5:
        raise refusal(RuntimeError(f"the spline's order must be from {least} to 5, got {shown(order)}"))
    return operator.index(order)


def on_host(given: ArrayLike) -> np.ndarray:
    """Returns a small argument, such as a matrix, as a NumPy array. It may be one of CuPy."""
    if type(given) is not np.ndarray and is_instance(given, "cupy", "ndarray"):
        return to_device(cast(np.ndarray, given), "cpu")
    return np.asarray(given)


def frozen(given: object) -> Hashable:
    """Returns an argument with Python's numbers in place of NumPy's, and with tuples for sequences, to be a key."""
    if type(given) in _PLAIN:
        return given
    if type(given) is not tuple and hasattr(given, "tolist"):
        given = on_host(cast(np.ndarray, given)).tolist()
    if isinstance(given, str) or not isinstance(given, Iterable):
        return given
    entries = tuple(given)
    return entries if _PLAIN.issuperset(map(type, entries)) else tuple(map(frozen, entries))


def per_axis(name: str, given: PerAxis[T], count: int) -> tuple[T, ...]:
    if type(given) in _PLAIN or isinstance(given, str) or not np.iterable(given):
        return (given,) * count  # type: ignore[return-value]
    entries = tuple(given)
    if len(entries) != count:
        raise refusal(RuntimeError(f"{name} must be one value or one for each of {count} axes, got {shown(given)}"))
    return entries


def filter_borders(mode: PerAxis[str], count: int) -> list[str]:
    modes: tuple[object, ...] = per_axis("mode", mode, count)
    return [borders_of(each).in_filters for each in modes]


def axis_index(axis: int, rank: int) -> int:
    if not -rank <= (index := operator.index(axis)) < rank:
        raise refusal(np.exceptions.AxisError(f"axis {index} is out of range for an input of {rank} axes"))
    return index % rank


def axis_indices(axes: Axes, rank: int) -> tuple[int, ...]:
    if axes is None:
        return tuple(range(rank))
    indices = tuple([axis_index(axis, rank) for axis in (axes if isinstance(axes, Iterable) else [axes])])
    if len(set(indices)) < len(indices):
        raise refusal(ValueError(f"axes must be unique, got {shown(axes)}"))
    return indices
