"""Forward operators on Dask arrays: the same call for each chunk of the result, on the parts that it needs."""

import functools
import math
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np

from xkern.core.arrays import view_of
from xkern.core.conversion import is_lazy, unlabelled
from xkern.core.view import View
from xkern.ops.backends import parse_device
from xkern.ops.chunked.operators import SPLITTERS
from xkern.ops.chunked.split import Split, refuse_lazy_option, replaced
from xkern.plans.description import Description, Reader


class _Inputs(Reader):
    """Notes which arrays a call takes as its inputs."""

    def __init__(self) -> None:
        self.read: list[Any] = []

    def __call__(self, name: str, array: Any) -> View:
        self.read.append(unlabelled(array))
        return super().__call__(name, array)


def map_over_chunks(
    run: Callable[..., Any],
    name: str,
    describe: Callable[..., Description],
    given: tuple[Any, ...],
    out: Any,
    device: Any,
) -> Any:
    """A lazy result. The call is validated now, as if its arrays were in memory."""
    if describe not in SPLITTERS:
        raise TypeError("only the forward operators, but for resample_many, take Dask arrays; compute() them first")
    if hasattr(da.Array, "expr"):
        raise TypeError("Dask's array.query-planning is not supported; set it to False before importing dask.array")
    if out is not None:
        raise TypeError("a lazy result cannot be written to out; leave it out, and use dask.array.store")
    if device is not None:
        parse_device(device)
    lazy: list[da.Array] = []
    ghosts: list[np.ndarray] = []

    def ghost(argument: Any) -> Any:
        if not is_lazy(argument):
            return argument
        array = unlabelled(argument)
        if math.isnan(array.size):
            raise ValueError("a Dask array's chunks have unknown sizes; call its compute_chunk_sizes() first")
        view_of("each chunk", da.utils.meta_from_array(array, 1))
        lazy.append(array)
        zeros = np.broadcast_to(np.zeros((), array.dtype), array.shape)
        ghosts.append(zeros)
        return zeros if array is argument else argument.copy(deep=False, data=zeros)  # which keeps xarray's labels

    results = describe(inputs := _Inputs(), *replaced(given, ghost)).results
    metas = [da.utils.meta_from_array(lazy[0], len(each.shape), each.dtype) for each in results]
    split = Split(results[0].shape)
    if 0 in split.shape:
        for array, zeros in zip(lazy, ghosts, strict=True):  # a lazy size has been taken for zeros
            if not any(each is zeros for each in inputs.read):
                refuse_lazy_option(array)
        arrays = [da.zeros_like(meta, shape=split.shape, chunks=-1) for meta in metas]
    else:
        template = SPLITTERS[describe](split, *replaced(given, unlabelled))
        arrays = split.mapped(functools.partial(_run_block, run, name, describe, device), name, template, metas)
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


def _run_block(run: Callable[..., Any], name: str, describe: Any, device: Any, arguments: tuple[Any, ...]) -> Any:
    return run(name, describe, arguments, None, device)
