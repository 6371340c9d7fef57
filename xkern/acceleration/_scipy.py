"""Which calls of `scipy.ndimage` are taken. The adapter refuses what SciPy does, so only the data is judged here."""

import contextlib
import inspect
import math
from typing import Any

import numpy as np

from xkern.acceleration import thresholds
from xkern.acceleration.routing import INEXACT, SLOWER, UNUSUAL, Judge, Verdict, are_finite, replace
from xkern.compat import ndimage

_ARRAYS = np.ndarray, np.memmap
_TYPES = frozenset(
    map(np.dtype, ("uint8", "int8", "uint16", "int16", "uint32", "int32", "int64", "float32", "float64"))
)
_GEOMETRIC = "map_coordinates", "affine_transform", "zoom", "shift", "rotate"
_ORDERS = {0: "nearest", 1: "linear"}
_MOST_RANK = 4  # that is measured. It stands for all higher ones
_MOST_COPIED = 8  # elements of a strided input, which the adapter copies, for each one of the result
_SMALL = thresholds.floor("scipy.")


def _numbers(given: Any) -> list[float] | None:
    """Returns one or several plain numbers as a list."""
    entries = np.asarray(given)
    return entries.ravel().tolist() if entries.dtype.kind in "iuf" and entries.size else None


def _result_size(name: str, src: np.ndarray, given: dict[str, Any]) -> float:
    if name == "map_coordinates":
        points = given["coordinates"]
        return np.size(points[0]) if isinstance(points, np.ndarray | list | tuple) and np.ndim(points[:1]) > 1 else 0
    if name == "zoom":
        factors = _numbers(given["zoom"]) or [0]
        is_copy = factors.count(1) == len(factors)
        return 0 if is_copy else src.size * math.prod(factors * (src.ndim // len(factors)))
    return src.size if given.get("output_shape") is None else math.prod(_numbers(given["output_shape"]) or [0])


def _geometric(name: str, src: np.ndarray, given: dict[str, Any]) -> Verdict:
    order, size = given["order"], _result_size(name, src, given)
    if not isinstance(order, int | np.integer) or not math.isfinite(size):
        return UNUSUAL
    if given.get("grid_mode") and given["mode"] in ("constant", "wrap"):  # SciPy warns, in its own words
        return UNUSUAL
    if order > 1 and given["prefilter"] and size:
        size = max(size, src.size)
    if src.size > _MOST_COPIED * size and not src.flags.c_contiguous:
        return SLOWER
    kind = f"scipy.ndimage.{name}", _ORDERS.get(int(order), "spline"), min(src.ndim, _MOST_RANK)
    if not thresholds.pays(kind, int(size)):
        return SLOWER
    if name == "map_coordinates" and given["mode"] != "constant":
        points = np.asarray(given["coordinates"])
        return UNUSUAL if points.dtype not in _TYPES else None if are_finite(points) else INEXACT
    return None


def _is_mean(weights: list[float]) -> bool:
    return min(weights) >= 0 and sum(weights) <= 1 + 1e-9


def _filter(name: str, src: np.ndarray, given: dict[str, Any], result: np.dtype) -> Verdict:
    kind: thresholds.Kind = f"scipy.ndimage.{name}", min(src.ndim, _MOST_RANK)
    if name.startswith("gaussian"):
        sigmas = _numbers(given["sigma"])
        if not sigmas or not math.isfinite(sum(sigmas)):
            return UNUSUAL
        if max(sigmas) <= 0:  # it is a copy
            return SLOWER
        # Integers are truncated after each axis, and the next one's derivative may wrap on a difference of one level.
        if result.kind != "f" and np.any(given.get("order", 1)):
            return INEXACT
    elif name.startswith("uniform"):  # SciPy's running sum takes the same time for any size, and xkern's taps do not
        sizes = _numbers(given["size"])
        if not sizes or type(max(sizes)) is not int:
            return UNUSUAL
        kind = *kind, thresholds.taps_class(int(max(sizes)))
    elif "weights" in given and result.kind != "f":  # a sum out of range wraps, likewise
        weights = _numbers(given["weights"])
        if not weights or not (_is_mean(weights) or all(each % 1 == 0 for each in weights)):
            return INEXACT
    return None if thresholds.pays(kind, src.size) else SLOWER


def _judge(name: str) -> Judge:
    parameters = inspect.signature(getattr(ndimage, name)).parameters.values()
    positional = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
    if name in ("gaussian_laplace", "gaussian_gradient_magnitude"):  # they hand these on
        defaults |= dict.fromkeys(("truncate", "radius"))
    names, is_geometric = {*positional, *defaults}, name in _GEOMETRIC

    def judge(*arguments: Any, **keywords: Any) -> Verdict:
        src = arguments[0] if arguments else keywords.get("input")
        if not isinstance(src, np.ndarray) or type(src) not in _ARRAYS:
            return UNUSUAL
        if src.size < _SMALL and name not in _GEOMETRIC[:3]:  # whose results may be far larger
            return SLOWER
        given = defaults | dict(zip(positional, arguments, strict=False)) | keywords
        output = given["output"]
        if given.keys() != names or len(arguments) > len(positional) or not (src.size and src.ndim):
            return UNUSUAL
        result = src.dtype if output is None else output.dtype if type(output) in _ARRAYS else output
        if not isinstance(result, np.dtype | type) or src.dtype not in _TYPES or np.dtype(result) not in _TYPES:
            return UNUSUAL
        return _geometric(name, src, given) if is_geometric else _filter(name, src, given, np.dtype(result))

    return judge


def install(undo: contextlib.ExitStack) -> None:
    for name in ndimage.__all__:
        replace(undo, "scipy", f"scipy.ndimage:{name}", _judge(name), getattr(ndimage, name))
