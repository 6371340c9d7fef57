"""The CPU's operators for remap and warp, by options, types and ranks.

A call on stand-ins of one pixel is described in full, which checks and resolves the options. These functions raise one
of `direct.REFUSALS` for options that are wrong, and give None where a call needs more than the driver.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from xkern.core import layouts
from xkern.core.arrays import temporary
from xkern.core.dtypes import DType
from xkern.core.layouts import Layout
from xkern.core.view import CPU
from xkern.ops import direct
from xkern.plans import remap as plans
from xkern.plans.description import Description, Reader
from xkern.plans.post import Constant
from xkern.plans.remap_fill import fill_bytes
from xkern.plans.remap_operations import DataGradient, Forward, MapGradient

if TYPE_CHECKING:
    from xkern.cpu.runtime.operator import Operator

STACKED, TUPLE = "stacked", "tuple"  # the forms of a map. That of a matrix is its shape
_MOST_NUMBERS = 4096  # channels, or elements of an operand: the caches here keep as many for a call
_MOST_FILLS = 64


class Resolved(NamedTuple):
    operator: Operator
    dtype: DType  # of the result
    source: Layout
    sampled: Layout  # of the forward pass's result
    fill_key: tuple[int, DType, bool]  # the last arguments of `fill_array`
    operands: list[np.ndarray]


def options_of(settings: plans.Settings) -> tuple[Any, ...]:
    """All but the fill, which is an argument of the operator."""
    return settings[:2] + settings[3:]


@functools.lru_cache(maxsize=_MOST_FILLS)
def _fill_array(border_value: Any, spelling: str, channels: int, dtype: DType, straight: bool) -> np.ndarray:
    return np.frombuffer(fill_bytes(border_value, channels, dtype, straight), dtype)


def fill_array(border_value: Any, found: Resolved) -> np.ndarray:
    if type(border_value) is list or (type(border_value) is np.ndarray and border_value.ndim == 1):
        border_value = tuple(border_value)
    return _fill_array(border_value, repr(border_value), *found.fill_key)  # its spelling tells -0.0 from 0.0


@direct.cached
def resolved(
    which: str,
    data_type: Any,
    ndim: int,
    channels: int,
    form: Any,
    rank: int,
    has_batch: bool,
    entry_type: Any,
    *given: Any,
) -> Resolved | None:
    """Of the pass "forward", "data" or "map", for a source of `ndim` axes, and positions of this `form`.

    `given` are the `options_of` the settings, and then any `Extras`.
    """
    from xkern.cpu.remap import forward_driver, planning, positions, scatter_driver, slopes_driver

    count = len(plans.Settings._fields) - 1
    settings, extras = plans.Settings._make((*given[:2], 0, *given[2:count])), plans.Extras(*given[count:])
    operands = [operand for op in extras.post_ops for operand in op.operands]
    if channels > _MOST_NUMBERS or not all(type(x) is Constant and x.values.size <= _MOST_NUMBERS for x in operands):
        raise ValueError("not to be kept")
    source, entry = layouts.resolve(settings.layout, "src", (1,) * ndim, rank), direct.dtype_of(entry_type)
    sampled = plans.with_batch(source) if has_batch else source
    src, upstream = (
        np.empty(each.shape(1, channels, (1,) * rank), direct.dtype_of(data_type)) for each in (source, sampled)
    )
    kinds = {TUPLE: positions.SEPARATE, STACKED: positions.INTERLEAVED, (rank + 1, rank + 1): positions.PROJECTIVE}
    kind = kinds.get(form, positions.AFFINE)
    description = _described(which, src, upstream, form, rank, has_batch, entry, settings, extras)
    outs = [temporary(result.shape, result.dtype, CPU) for result in description.results]
    operation, *others = description.operations(lambda view, *_, **__: view, *outs)
    sampled = sampled if extras.out_layout is None else layouts.parse("out_layout", extras.out_layout)
    if others or sampled.block_size or not isinstance(operation, Forward | DataGradient | MapGradient):
        return None
    arrays = planning.Arrangement(source.axes, sampled.axes, planning.form_of(kind, rank, has_batch), is_direct=True)
    dtype, tables = outs[0].dtype, []
    if isinstance(operation, Forward):
        operator = forward_driver.operator(operation, arrays, entry)
        tables = [view.to_numpy() for view in forward_driver.canonical_operands(operation.finish)]
    elif isinstance(operation, DataGradient):
        operator = scatter_driver.operator(operation, arrays, entry)
    else:
        dtype = dtype if kind < positions.AFFINE else entry
        operator = slopes_driver.operator(operation, arrays, entry, arrays.positions, dtype)
    return Resolved(
        operator, dtype, source, sampled, (channels, src.dtype, operation.plan.interpolation == "nearest"), tables
    )


def _described(
    which: str,
    src: Any,
    upstream: Any,
    form: Any,
    rank: int,
    has_batch: bool,
    entry: DType,
    settings: plans.Settings,
    extras: plans.Extras,
) -> Description:
    read, lead = Reader(), (1,) * has_batch
    if form not in (STACKED, TUPLE):
        matrix = np.empty((*lead, *form))  # one of another type would be converted, which the drivers do not need
        if which == "forward":
            return plans.describe_warp(read, src, matrix, None, settings, None, extras)
        if which == "data":
            return plans.describe_warp_data_gradient(read, upstream, matrix, src.shape, settings)
        return plans.describe_matrix_gradient(read, src, matrix, upstream, settings)
    parts = (np.zeros((*lead, *(1,) * rank), entry),) * rank
    map_xy = parts if form == TUPLE else np.stack(parts, axis=-1)
    if which == "forward":
        return plans.describe(read, src, map_xy, settings, None, extras)
    if which == "data":
        return plans.describe_data_gradient(read, map_xy, upstream, src.shape, settings)
    return plans.describe_map_gradient(read, src, map_xy, upstream, settings)


def _for_adapter(which: str, settings: plans.Settings, *key: Any) -> tuple[Operator, tuple[Any, ...]]:
    found = resolved(which, *key, *options_of(settings))
    if found is None:
        raise ValueError("to be described in full")
    fill = fill_array(settings.border_value, found)
    return found.operator, {"forward": (None, fill, found.operands), "data": (None,), "map": (None, fill, None, None)}[
        which
    ]


def image_sampler(
    dtype: DType, shape: tuple[int, ...], form: Any, entry_type: DType, settings: plans.Settings
) -> tuple[Operator, tuple[Any, ...]]:
    """For adapters: the operator for (H, W) or (H, W, C) images, and its arguments after the positions' three parts."""
    return _for_adapter(
        "forward", settings, dtype, len(shape), shape[2] if shape[2:] else 1, form, 2, False, entry_type
    )


def batch_operator(
    which: str, dtype: Any, rank: int, channels: int, entry_type: Any, settings: plans.Settings
) -> tuple[Operator, tuple[Any, ...]]:
    """As `image_sampler`, for any pass on images that start with N and C, and one map that has an N.

    Before the map come the result, then the source unless the pass is "data", then `grad_out` unless it is "forward".
    """
    return _for_adapter(which, settings, dtype, rank + 2, channels, STACKED, rank, True, entry_type)
