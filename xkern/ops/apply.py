"""The one route from a call to its kernels, for every operator, adapter and device."""

import logging
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from xkern.core import cache, conversion, dtypes, float_mode
from xkern.core.arrays import FOREIGN, NATIVE, NUMPY, Kind, kind_of, place_name, view_of
from xkern.core.checks import shown
from xkern.core.dtypes import CANONICAL
from xkern.core.errors import add_name
from xkern.core.view import CPU, Operand, View
from xkern.ops import binding, dynamo, placement, prepared, transfers
from xkern.ops.binding import bound
from xkern.ops.prepared import logger
from xkern.ops.primitive import Numbers, Primitive, Record, Result

_SCALARS = [each for each in (*np.sctypeDict.values(), dtypes.bfloat16.type) if np.dtype(each) in CANONICAL]
NUMBER_TYPES = frozenset([bool, int, float, *_SCALARS])


def apply(
    operator: type[Primitive[Any, Any]],
    options: Record,
    arrays: Sequence[Any],
    numbers: Numbers = (),
    out: Any = None,
    device: object = None,
) -> Any:
    """Returns the result, or a tuple of them if there are several. Nothing is refused once anything has been written.

    A small call spends most of its time here, so the usual case of each step is written out, and the rest is called.
    """
    if "torch._dynamo" in sys.modules and dynamo.is_tracing():
        return dynamo.outside_graph(apply, operator, options, arrays, numbers, out, device)
    if not float_mode.is_default():
        with float_mode.default():
            return apply(operator, options, arrays, numbers, out, device)
    try:
        # 1. Read the arrays, and note their types.
        key: list[Any] = [options, operator, *map(type, options)]
        inputs: list[Any] = []
        names, is_on_host = None, True
        for array in arrays:
            kind = type(array)
            if kind is ndarray and array.flags.c_contiguous and array.dtype in CANONICAL:
                key += array.dtype, array.ndim
            elif array is None and len(inputs) in operator.optional:
                key.append(None)
            elif kind in NUMBER_TYPES and operator.takes_numbers:
                key.append(binding.number_type(array) if kind is int else kind)
            else:
                names = names or operator.names(options, arrays)
                if kind not in NATIVE:
                    if conversion.is_lazy(array):
                        return _lazily(operator, options, arrays, numbers, out, device)
                    key.append(conversion.has_alpha(array))
                    array = _adopted(operator, options, arrays, names, len(inputs))
                array = kind_of(array).view(names[len(inputs)], array)
                key += array.dtype, len(array.shape), array.is_contiguous
                is_on_host = is_on_host and array.place == CPU
            inputs.append(array)
        target = None if out is None or type(out) is tuple else _writable("out", out)
        key += operator.form(inputs, numbers), None if target is None else target.dtype

        # 2. Find the primitive that is bound to these options and types, and have it check the sizes.
        try:
            primitive = bound.get(whole_key := tuple(key))
        except (TypeError, ValueError):  # an option is unhashable, as a list is
            primitive = None
        primitive = primitive or binding.bind(operator, options, whole_key, arrays, inputs, numbers)
        results, sizes = primitive.measure(inputs, numbers)

        # 3. Settle where the work runs, and where the results go.
        leader = arrays[primitive.leader]
        library = NUMPY if type(leader) is ndarray else kind_of(leader)
        site = placement.ON_HOST
        if device is not None or not is_on_host:
            site = placement.settle(primitive, options, arrays, inputs, device)
        try:
            if out is not None:
                outs, targets = _given(out, target, results, site.home)
            elif site is placement.ON_HOST and len(results) == 1:
                result, target = library.allocate(*results[0], CPU)
                outs, targets = (result,), (target,)
            else:
                outs, targets = zip(*[site.allocate(library, *each) for each in results], strict=True)

            # 4. Run the CPU's driver on the arrays as they lie, or else launch the primitive's operations.
            if site is not placement.ON_HOST or not primitive.run_on_host(targets, inputs, sizes):
                prepared.launch(primitive, results, targets, inputs, sizes, site, out is not None)
            elif logger.isEnabledFor(logging.DEBUG):
                logger.debug("%s on cpu: its driver, with no copy", operator.name)
        finally:
            if site is not placement.ON_HOST:
                site.close()
    except Exception as error:
        add_name(operator.name, error)
        raise
    if out is not None:
        for array, target in zip(outs, targets, strict=True):
            if isinstance(target, View):
                kind_of(array).written(array, target)
    elif library is FOREIGN:
        outs = tuple([transfers.handed_back(each, leader) for each in outs])
    return outs[0] if len(outs) == 1 else outs


def read_inputs(operator: type[Primitive[Any, Any]], options: Record, arrays: Sequence[Any]) -> list[object]:
    """Does the first step of `apply` for a call that is only checked."""
    names, inputs = operator.names(options, arrays), list(arrays)
    for position, array in enumerate(arrays):
        is_absent = array is None and position in operator.optional
        if not is_absent and not (type(array) in NUMBER_TYPES and operator.takes_numbers):
            inputs[position] = view_of(names[position], _adopted(operator, options, arrays, names, position))
    return inputs


def _lazily(
    operator: type[Primitive[Any, Any]],
    options: Record,
    arrays: Sequence[object],
    numbers: Numbers,
    out: object,
    device: object,
) -> object:
    with cache.compile_lock:  # which a fork waits for: a child must not inherit an import in mid-flight
        from xkern.ops.chunked import map_over_chunks

    with float_mode.default():
        return map_over_chunks(operator, options, arrays, numbers, out, device)


def _adopted(
    operator: type[Primitive[Any, Any]], options: Record, arrays: Sequence[object], names: Sequence[str], position: int
) -> object:
    """Applies the operator's rules for an input that is not a bare array: for labelled axes, and for Pillow's codes."""
    if operator.takes_numbers:
        conversion.check_labels(dict(zip(names, arrays, strict=True)))
    return conversion.for_copying(arrays[position]) if operator.only_picks(options, position) else arrays[position]


def _writable(name: str, out: Any) -> Operand:
    if type(out) is ndarray and out.flags.behaved and out.dtype in CANONICAL:
        return out
    library: Kind = kind_of(out)
    library.check_writable(name, out)
    return library.view(name, out)


def _given(
    out: Any, target: Operand | None, results: Sequence[Result], home: int
) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """Checks the user's `out`, whose memory is `target` unless it is a tuple. Returns its arrays and their memory."""
    names, outs, targets = ["out"], (out,), (target,)
    if len(results) > 1:
        if not isinstance(out, tuple) or any(each is None for each in out):
            raise TypeError(f"out must be a tuple of arrays, as the result is, got {shown(out)}")
        if len(out) != len(results):
            raise ValueError(f"out must have {len(results)} arrays, as the result has, got {len(out)}")
        names, outs = [f"out[{i}]" for i in range(len(out))], out
    if target is None:
        targets = tuple(map(_writable, names, outs))  # type: ignore[assignment]
    for name, memory, (shape, dtype, _) in zip(names, targets, results, strict=True):
        assert memory is not None
        if memory.shape != shape:
            raise ValueError(f"{name} must have the result's shape {shown(shape)}, got {memory.shape}")
        if memory.dtype != dtype:
            raise TypeError(f"{name} must have the result's dtype {dtype}, got {memory.dtype}")
        if (place := memory.place if isinstance(memory, View) else CPU) != home:
            raise ValueError(f"{name} must be on {place_name(home)} like the input, got {place_name(place)}")
    return outs, targets
