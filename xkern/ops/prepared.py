"""Runs a primitive's operations, with the copies that its arrays need. Their launches are kept for the next call."""

import logging
from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy import ndarray

from xkern.core import arrays, keys, overlap
from xkern.core.arrays import NUMPY, Order, place_name
from xkern.core.lru import Lru
from xkern.core.threads import usable_threads
from xkern.core.view import ALIGNMENT_MASK, CPU, Buffer, Operand, View, address_of, as_numpy, as_view
from xkern.ops import transfers
from xkern.ops.binding import Measured
from xkern.ops.launches import Launches
from xkern.ops.placement import Site, is_constant
from xkern.ops.primitive import Inputs, Outs
from xkern.plans.backend import Fits, Operation
from xkern.plans.operations import copy

_BYTES_PER_LAUNCH = 16 << 10  # of Python objects, with the call's key
# How the user's `out` lies against the inputs. A value of 0 or more is the position of the one that it coincides with.
_APART, _OVERLAPPING = -1, -2

Sharing: TypeAlias = tuple[int, ...]  # one of those for each `out` of the user's

logger = logging.getLogger("xkern")


class PreparedCall:
    """The launches of a call, for any arrays of the same shapes, strides and alignment. It holds none of the user's."""

    def __init__(
        self,
        measured: Measured,
        place: int,
        given: Inputs,
        positions: Sequence[int],
        outs: Outs,
        sharing: Sharing,
    ) -> None:
        """`positions` are those of the inputs whose memory kernels read, as opposed to numbers and constants."""
        self._primitive, self._place = measured.primitive, place
        self._operations: list[Operation] = []
        self.copies: list[str] = []  # the reason for each
        inputs = [as_view(each) if type(each) is np.ndarray else each for each in given]
        for position in positions:
            inputs[position] = transfers.in_buffer(inputs[position])
        homes = [transfers.in_buffer(as_view(out)) for out in outs]
        # They stand for the inputs that kernels read, and then for the outputs.
        self.buffers: list[Buffer] = [inputs[i].owner for i in positions] + [out.owner for out in homes]

        targets = homes.copy()
        for i, shared in enumerate(sharing):
            targets[i] = self._target(homes[i], measured.results[i][2], shared, inputs, measured.sizes)
        for operation in self._primitive.operations(self._fetch, targets, inputs, measured.sizes):
            self._operations.append(operation)  # one at a time, since fetching adds copies in between
        for target, home in zip(targets, homes, strict=True) if sharing else ():
            self._operations += [copy(target, home)] if target.owner.size is not None else []
        self.launches, self._operations = Launches(self._operations, place), []

    def _target(self, out: View, order: Order, shared: int, inputs: Inputs, sizes: Hashable) -> View:
        """Returns where the operations write: the output itself if they can, or else memory from which it is copied."""
        if shared != _OVERLAPPING and self._primitive.can_write(out, order, sizes):
            return out if shared == _APART else inputs[shared].retype(out.dtype)
        self.copies.append("out overlaps an input" if shared == _OVERLAPPING else f"out has strides {out.strides}")
        target = arrays.temporary(out.shape, out.dtype, self._place, order)
        if self._primitive.reads_out:
            self._operations.append(copy(out, target))
        return target

    def _fetch(self, view: View, order: Order = None, fits: Fits | None = None) -> View:
        if fits(view) if fits else view.is_dense(order):
            return view
        self.copies.append(f"an input of shape {view.shape} has strides {view.strides}")
        dense = arrays.temporary(view.shape, view.dtype, self._place, order)
        self._operations.append(copy(view, dense))
        return dense


prepared_calls: Lru[Hashable, PreparedCall] = Lru(32 << 20)


def launch(measured: Measured, targets: Sequence[Operand], inputs: Inputs, site: Site, is_out_given: bool) -> None:
    """Brings the arrays to the site, runs the primitive's operations there, and takes the results home."""
    primitive, place, outs = measured.primitive, site.place, targets
    if is_out_given:
        _check_apart([*map(as_view, targets)])
    if 0 in targets[0].shape and all([0 in each.shape for each in targets]):
        return
    key: list[object] = [primitive, measured.sizes, place, place == CPU and usable_threads()]
    arrays: list[Any] = []  # those whose memory kernels read
    positions, moves = [], []  # of those among the inputs, and the reason for each copy of one
    for position, each in enumerate(inputs):
        if each is None:
            continue
        if not (
            each.place == place if type(each) is View else place == CPU and type(each) is ndarray and each.flags.aligned
        ):
            if not isinstance(each, Operand):
                key.append(keys.exact(each))
                continue
            if place != CPU and is_constant(primitive, position, each):
                key += position, each.shape, as_numpy(each).tobytes()
                continue
            view = each if isinstance(each, View) else NUMPY.view("", each)
            each = inputs[position] = transfers.moved(view, place, site.streams)
            moves.append(
                "an input is not aligned" if view.place == place else f"an input is on {place_name(view.place)}"
            )
        positions.append(position)
        arrays.append(each)
    sharing: Sharing = ()
    if site.home != place:
        outs = _stand_ins(measured, targets, site)
        moves.append(f"the result is on {place_name(site.home)}")
    elif is_out_given:
        sharing = _sharing(outs, positions, arrays, primitive.in_place)
    arrays += outs

    addresses = []
    for each in arrays:
        addresses.append(address := each.address if type(each) is View else address_of(each))
        key += each.shape, each.strides, type(each), address & ALIGNMENT_MASK  # the type gives the strides' unit
    key.append(sharing)
    if (call := prepared_calls.get(whole_key := tuple(key))) is None:
        with np.errstate(all="ignore"):
            call = PreparedCall(measured, place, inputs, positions, outs, sharing)
        if primitive.is_kept:
            prepared_calls.put(
                whole_key, call, _BYTES_PER_LAUNCH * (1 + len(call.launches.kernels)) + call.launches.held_bytes
            )
    call.launches.run(dict(zip(call.buffers, addresses)), site.session)  # noqa: B905
    if place != CPU:
        site.session.outlive_launches(arrays)

    if outs is not targets:
        for out, target in zip(outs, targets, strict=True):
            transfers.deposit(as_view(out), as_view(target), site.streams)
    if logger.isEnabledFor(logging.DEBUG):
        kernels, copies = ", ".join(map(str, call.launches.kernels)), moves + call.copies
        because = f"copies because {' and '.join(copies)}" if copies else "no copy"
        logger.debug("%s on %s: %s, with %s", primitive.name, place_name(place), kernels, because)


def _check_apart(outs: Sequence[View]) -> None:
    for position, out in enumerate(outs):
        name = f"out[{position}]" if len(outs) > 1 else "out"
        if not out.is_contiguous and overlap.overlaps_itself(out):
            raise ValueError(f"{name} must not overlap itself, got strides {out.strides} for shape {out.shape}")
        if any(overlap.shares_elements(out, other) for other in outs[:position]):
            raise ValueError(f"{name} must not overlap the call's other output")


def _stand_ins(measured: Measured, targets: Sequence[Operand], site: Site) -> list[View]:
    """Returns memory at the site for results that go elsewhere."""
    stand_ins = [transfers.empty(*result, site.place, site.streams) for result in measured.results]
    if measured.primitive.reads_out:
        transfers.deposit(as_view(targets[0]), stand_ins[0], site.streams)
    return stand_ins


def _sharing(outs: Outs, positions: Sequence[int], inputs: Sequence[Operand], in_place: bool) -> Sharing:
    views, found = dict(zip(positions, map(as_view, inputs), strict=True)), []
    for out in map(as_view, outs):
        shared = [position for position, view in views.items() if out.may_overlap(view)]
        is_safe = in_place and all(overlap.coincide(out, views[position]) for position in shared)
        found.append(_APART if not shared else shared[0] if is_safe else _OVERLAPPING)
    return tuple(found)
