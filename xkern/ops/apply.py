"""The one route from a call to its kernels, for every operator, adapter and device."""

import sys
import threading
from collections.abc import Hashable, Sequence
from logging import DEBUG
from typing import Any

import numpy as np
from numpy import ndarray

from xkern.core import conversion, dtypes, float_mode, images
from xkern.core.arrays import FOREIGN, NATIVE, Kind, kind_of, place_name, view_of
from xkern.core.checks import shown
from xkern.core.dtypes import CANONICAL
from xkern.core.errors import add_name
from xkern.core.view import CPU, Operand, View
from xkern.ops import backends, binding, dynamo, prepared, transfers
from xkern.ops.backends import parse_device
from xkern.ops.binding import Measured, pinned_tokens, recent
from xkern.ops.placement import ON_HOST, Placement, Site
from xkern.ops.prepared import logger
from xkern.ops.primitive import AnyPrimitive, Inputs, Numbers, Record, Result
from xkern.ops.replay import listeners, replayed
from xkern.ops.replay_recording import Report

_SCALARS = [each for each in (*np.sctypeDict.values(), dtypes.bfloat16.type) if np.dtype(each) in CANONICAL]
_UNNAMED = "<input>"
SCALAR_TYPES = frozenset([bool, int, float, *_SCALARS])


class Recipient:
    """An adapter passes one as `device`, to have a public function translate a call and then hand it over."""

    def take(self, primitive: type[AnyPrimitive], options: Record, arrays: Sequence[Any], numbers: Numbers) -> Any:
        """Returns what `apply` would."""
        raise NotImplementedError


def apply(
    operator: type[AnyPrimitive],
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
    if device is not None and isinstance(device, Recipient):
        return device.take(operator, options, arrays, numbers)
    token = pinned_tokens.get(id(options)) or binding.token_of(options)
    key: Hashable = binding.key_of(operator, token, arrays, numbers, out, device)
    # A thread in another floating-point mode gets no key.
    if not key and not float_mode.is_default():
        with float_mode.default():
            return apply(operator, options, arrays, numbers, out, device)
    try:
        # 1. Read the arrays, and note all that the results depend on.
        # A call that needs a conversion or a device has notes, so one that is found by its bare key needs neither.
        call, inputs, target = recent.get(key), [*arrays], None
        if call is None:
            notes: list[object] = [] if device is None else [parse_device(device)]
            for position, array in enumerate(arrays):
                if array is None or ((kind := type(array)) is ndarray and array.dtype in CANONICAL):
                    continue
                if kind in SCALAR_TYPES and operator.takes_scalars:
                    if kind is int and (kind := binding.number_type(array)) is not int:
                        notes.append(kind)
                    continue
                if (library := NATIVE.get(kind)) is None:
                    if conversion.is_lazy(array):
                        return _lazily(operator, options, arrays, numbers, out, device)
                    notes.append(images.mode_of(array))
                    library = kind_of(array := _adopted(operator, options, arrays, position))
                try:
                    view = inputs[position] = library.view(_UNNAMED, array)
                except Exception as error:  # its name is found only now, since that takes time
                    _name_input(error, operator.names(options, arrays)[position])
                    raise
                notes += library, view.dtype, view.shape, view.strides, view.place
            if out is not None and not isinstance(out, tuple):
                target = _writable("out", out)
                notes += () if target is out else (target.dtype, target.strides)
            if notes:
                call = recent.get(key := key and (key, *notes))

        # 2. Have the primitive that is bound to these options and types check the sizes, unless it has just done so.
        if call is None:
            out_type = None if target is None else target.dtype
            call = binding.check_call(operator, options, arrays, inputs, numbers, out_type, device, token, key)

        # 3. Find where the work runs, and the results' memory.
        is_done_by_drivers = False
        if call.placement:
            result, targets = _run_at_site(call, call.placement, inputs, out, target)
        else:
            if out is not None:
                result, targets = out, _checked_targets(out, target, call.results, CPU)
            elif len(allocators := call.allocators) == 1:
                result, target = allocators[0]()
                targets = (target,)
            else:
                result, targets = ON_HOST.allocate(allocators)

            # 4. Run the CPU's driver on the arrays as they lie, or else launch the primitive's operations.
            if not (is_done_by_drivers := (call.run_on_host or call.bind_host(targets))(targets, inputs)):
                prepared.launch(call, targets, inputs, ON_HOST, out is not None)
            elif logger.isEnabledFor(DEBUG):
                logger.debug("%s on cpu: its driver, with no copy", operator.name)
    except Exception as error:
        add_name(operator.name, error)
        raise
    if listeners and (reports := listeners.get(threading.get_ident())) is not None:
        reports.append(Report(call, arrays, inputs, out, result, is_done_by_drivers))
    if out is not None:
        if targets[0] is not out:
            _tell_written(out, targets)
    elif call.library is FOREIGN:
        return _handed_back(result, arrays[call.primitive.leader])
    return result


# For a function that cannot be `replayed` as a whole, as when it reads the values of a small array.
apply_or_replay = replayed(apply)


def _run_at_site(
    call: Measured, placement: Placement, inputs: Inputs, out: object, target: Operand | None
) -> tuple[object, Sequence[Operand]]:
    """Does steps 3 and 4 for a call that involves a GPU. Returns the result, and its memory."""
    site = Site(*placement)
    try:
        if out is None:
            result, targets = site.allocate(call.allocators)
        else:
            result, targets = out, _checked_targets(out, target, call.results, site.home)
        prepared.launch(call, targets, inputs, site, out is not None)
    finally:
        site.close()
    return result, targets


def _name_input(error: Exception, name: str) -> None:
    error.args = tuple([each.replace(_UNNAMED, name) if isinstance(each, str) else each for each in error.args])


def _tell_written(out: Any, targets: Sequence[Operand]) -> None:
    for array, target in zip(out if isinstance(out, tuple) else [out], targets, strict=True):
        if isinstance(target, View):
            kind_of(array).written(array, target)


def _handed_back(result: object, leader: object) -> object:
    if type(result) is tuple:
        return tuple([transfers.handed_back(each, leader) for each in result])
    return transfers.handed_back(result, leader)


def read_inputs(operator: type[AnyPrimitive], options: Record, arrays: Sequence[Any]) -> list[object]:
    """Does the first step of `apply` for a call that is only checked."""
    names, inputs = operator.names(options, arrays), list(arrays)
    for position, array in enumerate(arrays):
        is_absent = array is None and position in operator.optional
        if not is_absent and not (type(array) in SCALAR_TYPES and operator.takes_scalars):
            inputs[position] = view_of(names[position], _adopted(operator, options, arrays, position))
    return inputs


def _lazily(
    operator: type[AnyPrimitive],
    options: Record,
    arrays: Sequence[object],
    numbers: Numbers,
    out: object,
    device: object,
) -> object:
    with backends.importing:
        from xkern.ops.chunked import map_over_chunks

    with float_mode.default():
        return map_over_chunks(operator, options, arrays, numbers, out, device)


def _adopted(operator: type[AnyPrimitive], options: Record, arrays: Sequence[object], position: int) -> object:
    """Applies the operator's rules for an input that is not a bare array: for labelled axes, and for Pillow's codes."""
    if operator.takes_scalars:
        conversion.check_labels(dict(zip(operator.names(options, arrays), arrays, strict=True)))
    return conversion.for_copying(arrays[position]) if operator.only_picks(options, position) else arrays[position]


def _writable(name: str, out: Any) -> Operand:
    if type(out) is ndarray and out.flags.behaved and out.dtype in CANONICAL:
        return out
    library: Kind = kind_of(out)
    library.check_writable(name, out)
    return library.view(name, out)


def _checked_targets(out: Any, target: Operand | None, results: Sequence[Result], home: int) -> Sequence[Operand]:
    """Checks the user's `out`, whose memory is `target` unless it is a tuple. Returns the memory of each result."""
    if len(results) == 1:
        return (_checked_target("out", _writable("out", out) if target is None else target, results[0], home),)
    if not isinstance(out, tuple) or any(each is None for each in out):
        raise TypeError(f"out must be a tuple of arrays, as the result is, got {shown(out)}")
    if len(out) != len(results):
        raise ValueError(f"out must have {len(results)} arrays, as the result has, got {len(out)}")
    names = [f"out[{i}]" for i in range(len(out))]
    return [*map(_checked_target, names, map(_writable, names, out), results, [home] * len(out))]


def _checked_target(name: str, target: Operand, result: Result, home: int) -> Operand:
    shape, dtype, _ = result
    if target.shape != shape:
        raise ValueError(f"{name} must have the result's shape {shown(shape)}, got {target.shape}")
    if target.dtype != dtype:
        raise TypeError(f"{name} must have the result's dtype {dtype}, got {target.dtype}")
    if (place := target.place if type(target) is View else CPU) != home:
        raise ValueError(f"{name} must be on {place_name(home)} like the input, got {place_name(place)}")
    return target
