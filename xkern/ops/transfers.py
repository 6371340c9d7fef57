"""Copies of real memory between the host and GPUs. Those from one place to another wait until they are done."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

from xkern.core import conversion
from xkern.core.arrays import CUPY, FOREIGN, NUMPY, Kind, check_fits, kind_of
from xkern.core.dtypes import DType
from xkern.core.view import ALIGNMENT_MASK, CPU, Buffer, View, dense_strides
from xkern.ops import backends
from xkern.ops.launches import Launches
from xkern.plans.backend import Session
from xkern.plans.operations import copy


def _session(place: int, kind: Kind) -> contextlib.closing[Session]:
    return contextlib.closing(backends.HOST if place == CPU else backends.gpu_session(place, kind))


def in_buffer(view: View) -> View:
    """Returns the same elements, as launches see them. Its buffer starts at the view's own address."""
    origin = view.address & ALIGNMENT_MASK
    return View(origin, view.shape, view.strides, view.dtype, view.place, Buffer(origin), view.is_contiguous)


def empty(shape: tuple[int, ...], dtype: DType, order: Sequence[int] | None, place: int, kind: Kind) -> View:
    check_fits(shape, dtype, place)
    with _session(place, kind) as session:
        address, owner = session.borrow(math.prod(shape) * dtype.itemsize)
    return View(address, shape, dense_strides(shape, order), dtype, place, owner)


def deposit(view: View, target: View, kind: Kind) -> None:
    """Copies between two views of one shape and type, wherever they are, on the streams of `kind`."""
    if not target.size:
        return
    order = target.order()
    if view.place == target.place:
        source, written = in_buffer(view), in_buffer(target)
        addresses = {source.owner: view.address, written.owner: target.address}
        with _session(view.place, kind) as session:
            Launches([copy(source, written)], view.place).run(addresses, session)
            session.outlive_launches([view, target])
    elif CPU in (view.place, target.place) and view.is_dense(order) and target.is_dense(order):
        with contextlib.closing(backends.gpu_session(max(view.place, target.place), kind)) as gpu:
            gpu.transfer(view, target)
    else:
        deposit(moved(view, target.place, kind), target, kind)


def handed_back(result: Any, like: Any) -> Any:
    """Returns a NumPy array, CuPy array or tensor as the kind of array that `like` is."""
    if kind_of(like) is not FOREIGN or not conversion.has_own_namespace(like):
        return result
    if kind_of(result) is NUMPY:
        return conversion.exported(result, like)
    # DLPack orders the other library's stream after the current one of the current GPU.
    with contextlib.closing(backends.gpu_session(result.data.device_id, CUPY)) as session:
        return conversion.exported(session.lent(result), like)


def moved(view: View, place: int, kind: Kind) -> View:
    """Returns the view if it is in this place, or else a copy with the same order of axes and broadcasting."""
    if view.place == place:
        return view
    if CPU not in (view.place, place):
        return moved(moved(view, CPU, kind), place, kind)
    distinct = view.unbroadcast()
    order = distinct.order()
    if not distinct.is_dense(order):
        gapped, distinct = distinct, empty(distinct.shape, view.dtype, order, view.place, kind)
        deposit(gapped, distinct, kind)
    there = empty(distinct.shape, view.dtype, order, place, kind)
    deposit(distinct, there, kind)
    return there if there.shape == view.shape else there.broadcast_to(view.shape)
