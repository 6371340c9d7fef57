"""Runs a primitive's operations, with the copies that its arrays need. Their launches are kept for the next call."""

import logging
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from xkern.core import arrays, keys, overlap
from xkern.core.arrays import NUMPY, Order, place_name
from xkern.core.lru import Lru
from xkern.core.threads import usable_threads
from xkern.core.view import ALIGNMENT_MASK, CPU, Buffer, Operand, View, as_numpy, as_view
from xkern.ops import transfers
from xkern.ops.binding import Measured
from xkern.ops.launches import Launches
from xkern.ops.placement import Site, is_constant
from xkern.ops.primitive import Inputs, Primitive, Result
from xkern.plans.backend import Fits, Operation
from xkern.plans.operations import copy

_BYTES_PER_LAUNCH = 16 << 10  # of Python objects, with the call's key
# How a given `out` lies against the inputs, unless it is the very elements of the input at some position.
_APART, _OVERLAPPING = -1, -2

logger = logging.getLogger("xkern")


class PreparedCall:
    """The launches of a call, for any arrays of the same shapes, strides and alignment. It holds none of the user's."""

    def __init__(self, primitive: Primitive[Any, Any], place: int) -> None:
        self._primitive, self._place = primitive, place
        self._operations: list[Operation] = []
        self.buffers: list[Buffer] = []  # they stand for the inputs that have memory, and then for the outputs
        self.copies: list[str] = []  # the reason for each

    def prepare(
        self,
        results: Sequence[Result],
        outs: Sequence[View],
        sharing: Sequence[int | None],
        inputs: Inputs,
        sizes: Hashable,
    ) -> None:
        """`inputs` and `outs` are views of `buffers`, apart from constants."""
        targets = [
            self._target(out, order, shared, inputs, sizes)
            for out, (_, _, order), shared in zip(outs, results, sharing or [None] * len(outs), strict=True)
        ]
        for operation in self._primitive.operations(self._fetch, targets, inputs, sizes):
            self._operations.append(operation)  # one at a time, since fetching adds copies in between
        self._operations += [copy(x, out) for x, out in zip(targets, outs, strict=True) if x.owner.size is not None]
        self.launches = Launches(self._operations, self._place)
        self._operations = []

    def _target(self, out: View, order: Order, shared: int | None, inputs: Inputs, sizes: Hashable) -> View:
        """Returns where the operations write: the output itself if they can, or else memory from which it is copied."""
        if shared is None:
            return out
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
    primitive, results, sizes = measured.primitive, measured.results, measured.sizes
    outs = homes = [*map(as_view, targets)]
    if is_out_given:
        _check_apart(outs)
    if all([0 in out.shape for out in outs]):
        return
    place = site.place
    key: list[Hashable] = [primitive, sizes, place, place == CPU and usable_threads()]
    placed: dict[int, View] = {}  # the inputs whose memory the kernels read, by position
    moves: list[str] = []
    for position, given in enumerate(inputs):
        if type(given) is View and given.place == place:
            placed[position] = given
        elif not isinstance(given, Operand):
            key.append(keys.exact(given))
        elif place != CPU and is_constant(primitive, position, given):
            key += given.shape, as_numpy(given).tobytes()
        else:
            view = given if isinstance(given, View) else NUMPY.view("", given)
            placed[position] = transfers.moved(view, place, site.streams)
            moves += [f"an input is on {place_name(view.place)}"] * (view.place != place)
    if site.home != place:
        outs = [
            _stand_in(out, order, primitive.reads_out, site) for out, (_, _, order) in zip(outs, results, strict=True)
        ]
        moves.append(f"the result is on {place_name(site.home)}")
    is_users = is_out_given and site.home == place
    sharing = tuple([_sharing(out, placed, primitive.in_place) for out in outs]) if is_users else ()

    views = [*placed.values(), *outs]
    for view in views:
        key += view.shape, view.strides, view.address & ALIGNMENT_MASK
    call = prepared_calls.get(whole_key := (*key, *placed, sharing))
    if call is None:
        call, unplaced = PreparedCall(primitive, place), [*map(transfers.in_buffer, views)]
        call.buffers = [view.owner for view in unplaced]
        given = [as_view(each) if isinstance(each, np.ndarray) else each for each in inputs]
        for position, view in zip(placed, unplaced, strict=False):
            given[position] = view
        with np.errstate(all="ignore"):
            call.prepare(results, unplaced[len(placed) :], sharing, given, sizes)
        if primitive.is_kept:
            held_bytes = sum([_BYTES_PER_LAUNCH + each.held_bytes for each in call.launches.kernels])
            prepared_calls.put(whole_key, call, _BYTES_PER_LAUNCH + held_bytes)
    addresses = {buffer: view.address for buffer, view in zip(call.buffers, views, strict=True)}
    call.launches.run(addresses, site.session)
    site.session.outlive_launches([view.owner for view in views])

    for out, home in zip(outs, homes, strict=True) if outs is not homes else ():
        transfers.deposit(out, home, site.streams)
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


def _stand_in(out: View, order: Order, is_read: bool, site: Site) -> View:
    """Returns memory at the site for a result that goes elsewhere."""
    there = transfers.empty(out.shape, out.dtype, order, site.place, site.streams)
    if is_read:
        transfers.deposit(out, there, site.streams)
    return there


def _sharing(out: View, inputs: dict[int, View], in_place: bool) -> int:
    shared = [position for position, view in inputs.items() if out.may_overlap(view)]
    if not shared:
        return _APART
    is_safe = in_place and all(overlap.coincide(out, inputs[position]) for position in shared)
    return shared[0] if is_safe else _OVERLAPPING
