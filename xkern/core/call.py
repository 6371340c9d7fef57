"""The life of one call: its inputs, its device, and where its result goes."""

from __future__ import annotations

import functools
import importlib
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xkern.core import arrays, dtypes, overlap, recycling, replay
from xkern.core.arrays import NUMPY, Kind, kind_of, place_name
from xkern.core.dtypes import DType
from xkern.core.options import describe
from xkern.core.view import CPU, View, address_of
from xkern.formulas.binary import COPY

CURRENT_GPU = -2

Fits = Callable[[View], bool]


def any_strides(view: View) -> bool:
    return True


@functools.cache
def _module(name: str) -> Any:
    return importlib.import_module(name)


def parse_device(device: Any) -> int:
    """A place, or CURRENT_GPU."""
    if not isinstance(device, str) and type(device).__name__ != "device":  # torch's devices spell themselves alike
        raise TypeError(f"device must be a string such as 'cpu', 'cuda' or 'cuda:1', got {describe(device)}")
    match = re.fullmatch(r"(cpu)|cuda(?::([0-9]{1,9}))?", str(device).lower())
    if not match:
        raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:<number>', got {describe(device)}")
    return CPU if match[1] else int(match[2] or CURRENT_GPU)


class _Described(Exception):
    """As a call's device, it makes the call stop once it knows its result."""


def describe_result(function: Callable[..., Any], arguments: dict[str, Any]) -> tuple[tuple[int, ...], DType]:
    """Validates a call, and gives the shape and type of its result without running it."""
    if arguments["device"] is not None:
        parse_device(arguments["device"])
    try:
        function(**{**arguments, "device": _Described})
    except _Described as described:
        return described.args
    raise AssertionError(f"{function.__name__} has no result")


class Call:
    """The frame of a public function::

        with Call("lrn", device) as call:
            x = call.read("src", src)            # every array, then all other validation
            y = call.output(out, shape, dtype)   # settles the device; nothing is refused after this
            if y.size:
                call.backend("lrn").forward(plan, call.fetch(x), y)
            return call.finish()

    A ValueError, TypeError or MemoryError raised inside gets the operator's name in front.
    """

    __slots__ = ("_device", "_home", "_inputs", "_kind", "_name", "_outputs", "_session", "place")

    def __init__(self, name: str, device: Any) -> None:
        self._name, self._device = name, device
        self._inputs: list[tuple[str, Kind, View]] = []
        self._outputs: list[tuple[Any, View, View]] = []  # the user's array, its memory, and where the kernel writes
        self._session: Any = None
        self._kind: Kind = NUMPY
        self._home = CPU
        self.place: int | None = None

    def __enter__(self) -> Call:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, traceback: Any) -> None:
        if self._session is not None:
            self._session.close()
        if kind in (ValueError, TypeError, MemoryError) and error is not None:
            error.args = (f"{self._name}: {error}",)

    def read(self, name: str, array: Any) -> View:
        """An input, where it lies. The first one decides the result's kind and place."""
        kind = kind_of(array)
        view = kind.view(name, array)
        self._inputs.append((name, kind, view))
        if recording := replay.this_thread.recording:
            recording.saw(view)
        return view

    def output(
        self,
        out: Any,
        shape: tuple[int, ...],
        dtype: DType,
        *,
        order: Sequence[int] | None = None,
        fits: Fits | None = None,
        in_place: bool = False,
        preload: bool = False,
        name: str = "out",
    ) -> View:
        """Where the kernel writes a result: `out` itself, or new memory whose axes lie densely in `order`.

        `fits` says which other strides the kernel can write. `in_place` says that it may write an input's very
        elements, and `preload` that it reads what `out` held.
        """
        if self._device is _Described:
            raise _Described(shape, dtype)
        self._choose_place()
        if out is None:
            arrays.check_fits(shape, dtype, self._home)
            self._open()
            allocate = self._kind.allocate if self._home == CPU else self._session.allocate
            out = allocate(shape, dtype, order, self._home)
            target = self._kind.view(name, out)
            usable = target.place == self.place
            if recording := replay.this_thread.recording:
                recording.allocated(target, _allocation(self._kind, shape, dtype, order, self._home))
        else:
            target = self._check_out(name, out, shape, dtype)
            self._open()
            usable = (
                target.place == self.place
                and (fits(target) if fits else target.is_dense(order))
                and not any(overlap.clash(target, view, in_place) for _, _, view in self._inputs)
            )
        written = target if usable else self.empty(shape, dtype, order)
        if preload and not usable:
            self.copy(self._move(target), written)
        self._outputs.append((out, target, written))
        return written

    def fetch(self, view: View, order: Sequence[int] | None = None, fits: Fits | None = None) -> View:
        """An input on the call's device: as it is if it `fits` (by default, if it is dense in `order`), or a copy."""
        view = self._move(view)
        if fits(view) if fits else view.is_dense(order):
            return view
        dense = self.empty(view.shape, view.dtype, order)
        self.copy(view, dense)
        return dense

    def empty(self, shape: tuple[int, ...], dtype: DType, order: Sequence[int] | None = None) -> View:
        """Temporary memory on the call's device."""
        return (temporary if self.place == CPU else self._session.empty)(shape, dtype, order)

    def copy(self, source: View, target: View) -> None:
        """Copies between any two views of one shape and type, on the call's device."""
        copy(source, target)

    def zero(self, target: View) -> None:
        copy(_zeros_like(target), target)

    def backend(self, family: str) -> Any:
        return _backend(family, self.place)

    def finish(self) -> Any:
        """The result, or a tuple of them if there are several."""
        for array, target, written in self._outputs:
            if written is not target:
                self._deposit(written, target)
            if isinstance(array, np.ndarray) and not array.flags.aligned:  # an aligned copy stood in for it
                np.copyto(array, target.owner)
            kind_of(array).written(array)
        if recording := replay.this_thread.recording:
            recording.finish([target for _, target, _ in self._outputs], self.place)
            if self._session is not None:
                recording.open_session = self._session.reopener()
                if self._home != self.place:
                    recording.abandon()
        return self._outputs[0][0] if len(self._outputs) == 1 else tuple(array for array, _, _ in self._outputs)

    def deliver(self, view: View, kind: Kind) -> Any:
        """A copy of an input, as a new array of `kind` on the call's device."""
        self._choose_place()
        self._open()
        assert self.place is not None
        arrays.check_fits(view.shape, view.dtype, self.place)
        array = kind.allocate(view.shape, view.dtype, view.order(), self.place)
        self._deposit(view, kind.view("", array))
        return array

    def _deposit(self, view: View, target: View) -> None:
        if not target.size:
            return
        order = target.order()
        if (view.place == CPU) != (target.place == CPU) and view.is_dense(order) and target.is_dense(order):
            self._session.transfer(view, target)
        elif target.place == CPU:
            copy(self._move(view, target.place), target)
        else:
            with self._session.on(target.place):
                copy(self._move(view, target.place), target)

    def _choose_place(self) -> None:
        if self.place is not None:
            return
        if self._inputs:
            self._kind, self._home = self._inputs[0][1], self._inputs[0][2].place
        if self._device is not None:
            self.place = parse_device(self._device)
            return
        for name, _, view in self._inputs:
            if view.place != self._home:
                raise ValueError(
                    f"{self._inputs[0][0]} is on {place_name(self._home)} and {name} is on {place_name(view.place)}; "
                    "move one with to_device(), or say with device= where the work should run"
                )
        self.place = self._home

    def _open(self) -> None:
        """Makes the GPU and the caller's stream current, if any is involved."""
        if self._session is not None:
            return
        on_gpu = [(kind, view.place) for _, kind, view in self._inputs if view.place != CPU]
        if self.place != CPU or on_gpu:
            kind, place = on_gpu[0] if on_gpu else (arrays.CUPY, CURRENT_GPU)
            self._session = _module("xkern.cuda.session").Session(
                place if self.place in (CPU, CURRENT_GPU) else self.place, kind
            )
            if self.place != CPU:
                self.place = self._session.place

    def _check_out(self, name: str, out: Any, shape: tuple[int, ...], dtype: DType) -> View:
        kind = kind_of(out)
        kind.check_writable(name, out)
        target = kind.view(name, out)
        if recording := replay.this_thread.recording:
            recording.saw(target)
        if target.shape != shape:
            raise ValueError(f"{name} must have the result's shape {describe(shape)}, got {target.shape}")
        if target.dtype != dtype:
            raise TypeError(f"{name} must have the result's dtype {dtype}, got {target.dtype}")
        if target.place != self._home:
            raise ValueError(
                f"{name} must be on {place_name(self._home)} like the input, got {place_name(target.place)}"
            )
        if overlap.overlaps_itself(target):
            raise ValueError(f"{name} must not overlap itself, got strides {target.strides} for shape {shape}")
        if any(overlap.shares_elements(target, other) for _, other, _ in self._outputs):
            raise ValueError(f"{name} must not overlap the call's other output")
        return target

    def _move(self, view: View, place: int | None = None) -> View:
        place = self.place if place is None else place
        return view if view.place == place else self._session.move(view, place)


def _allocation(
    kind: Kind, shape: tuple[int, ...], dtype: DType, order: Sequence[int] | None, place: int
) -> replay.Allocation:
    order = None if order is None or list(order) == sorted(order) else order
    if kind is NUMPY and order is None and not recycling.recycles(shape, dtype):
        return lambda session: (array := np.empty(shape, dtype), address_of(array))
    return lambda session: (array := kind.allocate(shape, dtype, order, place), kind.address(array))


def temporary(shape: tuple[int, ...], dtype: DType, order: Sequence[int] | None = None) -> View:
    """Host memory that lasts for one call."""
    view = arrays.host_empty(shape, dtype, order)
    if recording := replay.this_thread.recording:
        recording.allocated(view, _allocation(NUMPY, shape, dtype, order, CPU))
    return view


def _backend(family: str, place: int | None) -> Any:
    return _module(f"xkern.{'cpu' if place == CPU else 'cuda'}.{family}")


def copy(source: View, target: View) -> None:
    if target.size:
        bits = dtypes.unsigned(target.dtype.itemsize)
        _backend("elemwise", target.place).binary(
            COPY, source.retype(bits), _zeros_like(target.retype(bits)), target.retype(bits)
        )


def _zeros_like(view: View) -> View:
    return NUMPY.view("", np.zeros((), view.dtype)).broadcast_to(view.shape)
