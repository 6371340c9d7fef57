"""Forward operators on Dask arrays: the same call for each chunk of the result, on the parts that it needs."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np

from xkern.core.arrays import view_of
from xkern.core.conversion import is_lazy, unlabelled
from xkern.ops.apply import apply, read_inputs
from xkern.ops.backends import parse_device
from xkern.ops.binding import types_of
from xkern.ops.chunked.operators import divided
from xkern.ops.chunked.split import Call, Split, refuse_lazy_option, replaced
from xkern.ops.primitive import AnyPrimitive, Numbers, Record


def map_over_chunks(
    operator: type[AnyPrimitive],
    options: Record,
    arrays: Sequence[Any],
    numbers: Numbers,
    out: object,
    device: object,
) -> da.Array | tuple[da.Array, ...]:
    """Returns a lazy result. The call is checked now, as if its arrays were in memory."""
    if not operator.takes_chunks:
        raise TypeError("only forward operators take Dask arrays, and no sum or resample_many; compute() them first")
    if hasattr(da.Array, "expr"):
        raise TypeError("Dask's array.query-planning is not supported; set it to False before importing dask.array")
    if out is not None:
        raise TypeError("a lazy result cannot be written to out; leave it out, and use dask.array.store")
    if device is not None:
        parse_device(device)
    replaced((*options, *numbers), refuse_lazy_option)
    ghosts = [_zeros_like(each) if is_lazy(each) else each for each in arrays]
    inputs = read_inputs(operator, options, ghosts)
    primitive = operator(options, types_of(ghosts, inputs, numbers, operator.form(inputs, numbers), None))
    results, _ = primitive.measure(inputs, numbers)

    first = unlabelled(next(filter(is_lazy, arrays)))
    split, metas = Split(results[0][0]), [da.utils.meta_from_array(first, len(x[0]), x[1]) for x in results]
    if 0 in split.shape:
        lazy = [da.zeros_like(meta, shape=split.shape, chunks=-1) for meta in metas]
    else:
        template = divided(primitive, split, Call(options, [*map(unlabelled, arrays)], numbers))
        lazy = split.mapped(functools.partial(_run_chunk, operator, device), operator.name, template, metas)
    return lazy[0] if len(lazy) == 1 else tuple(lazy)


def _zeros_like(given: Any) -> object:
    """Returns zeros that take no memory, in the place of a lazy array."""
    array = unlabelled(given)
    if math.isnan(array.size):
        raise ValueError("a Dask array's chunks have unknown sizes; call its compute_chunk_sizes() first")
    view_of("each chunk", da.utils.meta_from_array(array, 1))
    zeros = np.broadcast_to(np.zeros((), array.dtype), array.shape)
    return zeros if array is given else given.copy(deep=False, data=zeros)  # which keeps xarray's labels


def _run_chunk(operator: type[AnyPrimitive], device: object, call: Call) -> object:
    return apply(operator, *call, None, device)
