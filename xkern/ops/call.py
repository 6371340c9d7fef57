"""The frame of a call: its inputs, its device, and where its results go."""

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from xkern.core import arrays, overlap
from xkern.core.arrays import CUPY, NUMPY, Kind, kind_of, place_name
from xkern.core.dtypes import DType
from xkern.core.options import shown
from xkern.core.view import CPU, CURRENT_GPU, Buffer, View
from xkern.ops import backends, transfers
from xkern.ops.program import Program
from xkern.plans.backend import Operation, Session
from xkern.plans.description import Description, Fits, Reader, Result
from xkern.plans.operations import copy


class Argument(NamedTuple):
    """An input or a result: what the user holds, its real memory, and the buffer that stands for it in launches."""

    name: str
    array: Any
    memory: View
    buffer: Buffer


class Call(Reader):
    """A `describe` function reads the inputs through this. Then `run` settles the device, prepares and launches."""

    program: Program

    def __init__(self, out: Any, device: Any) -> None:
        self.out, self._device = out, device
        self.inputs: list[Argument] = []
        self.outputs: list[Argument] = []
        self.kind: Kind = NUMPY  # of the results
        self.stream_kind: Kind = CUPY  # whose current streams are used
        self.place = self._home = CPU  # of the work, and of the results
        self._memory: dict[Buffer, View] = {}
        self._operations: list[Operation] = []

    def __call__(self, name: str, array: Any) -> View:
        memory = arrays.view_of(name, array)
        view = self._bind(memory)
        self.inputs.append(Argument(name, array, memory, view.owner))
        return view

    def out_dtype(self) -> DType | None:
        return None if self.out is None else _writable("out", self.out).dtype

    def run(self, description: Description) -> Any:
        """The result, or a tuple of them if there are several. Nothing is refused once anything has been written."""
        self._choose_place()
        results = description.results
        for result, (name, out) in zip(results, self._outs(len(results)), strict=True):
            if out is None:
                arrays.check_fits(result.shape, result.dtype, self._home)
            else:
                self._add_output(name, out, self._checked(name, out, result))
        with contextlib.closing(self._open()) as session:
            for result in results if self.out is None else ():
                array = self._allocate(result)
                self._add_output("out", array, self.kind.view("out", array))
            self._launch(description, session)
            session.outlive_launches(each.memory.owner for each in (*self.inputs, *self.outputs))
        for _, array, memory, _ in self.outputs:
            if isinstance(array, np.ndarray) and not array.flags.aligned:  # an aligned copy stood in for it
                np.copyto(array, memory.owner)
            if self.out is not None:
                kind_of(array).written(array)
        written = [each.array for each in self.outputs]
        if self.out is None and self.inputs:
            written = [transfers.handed_back(array, self.inputs[0].array) for array in written]
        return written[0] if len(results) == 1 else tuple(written)

    def _launch(self, description: Description, session: Session) -> None:
        if not any(output.memory.size for output in self.outputs):
            self.program = Program((), self.place)
            return
        targets = [self._target(*pair) for pair in zip(self.outputs, description.results, strict=True)]
        for operation in description.operations(self._fetch, *targets):
            self._operations.append(operation)  # one at a time, since fetching adds copies in between
        staged = list(zip(targets, self.outputs, strict=True))
        if self._home == self.place:
            self._operations += [copy(x, _view(output)) for x, output in staged if x.owner.size is not None]
        self.program = Program(self._operations, self.place)
        self.program.run({buffer: memory.address for buffer, memory in self._memory.items()}, session)
        if self._home != self.place:
            for target, output in staged:
                transfers.deposit(self._memory[target.owner], output.memory, self.stream_kind)

    def _target(self, output: Argument, result: Result) -> View:
        """Where the operations write: the output itself if they can, or else memory from which it is copied."""
        memory, (shape, dtype, order, fits, in_place, is_read) = output.memory, result
        if memory.place != self.place:
            target = self._bind(transfers.empty(shape, dtype, order, self.place, self.stream_kind))
        elif self.out is None:
            return _view(output)
        else:
            shared = [each for each in self.inputs if memory.may_overlap(each.memory)]
            is_safe = all(in_place and overlap.coincide(memory, each.memory) for each in shared)
            if is_safe and (fits(memory) if fits else memory.is_dense(order)):
                return _view(output._replace(buffer=shared[0].buffer) if shared else output)
            target = arrays.temporary(shape, dtype, self.place, order)
        if is_read:
            self._operations.append(copy(self._here(_view(output)), target))
        return target

    def _fetch(self, view: View, order: Sequence[int] | None = None, fits: Fits | None = None) -> View:
        view = self._here(view)
        if fits(view) if fits else view.is_dense(order):
            return view
        dense = arrays.temporary(view.shape, view.dtype, self.place, order)
        self._operations.append(copy(view, dense))
        return dense

    def _here(self, view: View) -> View:
        """On the call's device. A constant stays on the host: a GPU kernel takes it as an argument."""
        if view.place == self.place or type(view.owner) is not Buffer:
            return view
        whole = self._memory[view.owner]
        real = whole.restride(view.shape, view.strides, (view.address - view.owner.origin) // view.dtype.itemsize)
        return self._bind(transfers.moved(real, self.place, self.stream_kind))

    def _bind(self, memory: View) -> View:
        view = transfers.in_buffer(memory)
        self._memory[view.owner] = memory
        return view

    def _add_output(self, name: str, array: Any, memory: View) -> None:
        self.outputs.append(Argument(name, array, memory, self._bind(memory).owner))

    def _choose_place(self) -> None:
        if self.inputs:
            self.kind, self._home = kind_of(self.inputs[0].array), self.inputs[0].memory.place
        self.place = self._home if self._device is None else backends.parse_device(self._device)
        for name, _, memory, _ in self.inputs if self._device is None else ():
            if memory.place != self._home:
                raise ValueError(
                    f"{self.inputs[0].name} is on {place_name(self._home)} "
                    f"and {name} is on {place_name(memory.place)}; "
                    "move one with to_device(), or say with device= where the work should run"
                )

    def _open(self) -> Session:
        """The first input on a GPU decides which stream is used, and which GPU "cuda" means."""
        if first := next((each for each in self.inputs if each.memory.place != CPU), None):
            self.stream_kind = kind_of(first.array)
            self.place = first.memory.place if self.place == CURRENT_GPU else self.place
        if self.place == CPU:
            return backends.HOST
        session = backends.gpu_session(self.place, self.stream_kind)
        self.place = session.place
        return session

    def _allocate(self, result: Result) -> Any:
        is_current = self._home in (CPU, self.place)
        with contextlib.closing(backends.HOST if is_current else backends.gpu_session(self._home, self.stream_kind)):
            return self.kind.allocate(result.shape, result.dtype, result.order, self._home)

    def _outs(self, count: int) -> list[tuple[str, Any]]:
        if count == 1 or self.out is None:
            return [("out", self.out)] * count
        if not isinstance(self.out, tuple) or any(each is None for each in self.out):
            raise TypeError(f"out must be a tuple of arrays, as the result is, got {shown(self.out)}")
        if len(self.out) != count:
            raise ValueError(f"out must have {count} arrays, as the result has, got {len(self.out)}")
        return [(f"out[{i}]", each) for i, each in enumerate(self.out)]

    def _checked(self, name: str, out: Any, result: Result) -> View:
        target, shape = _writable(name, out), result.shape
        if target.shape != shape:
            raise ValueError(f"{name} must have the result's shape {shown(shape)}, got {target.shape}")
        if target.dtype != result.dtype:
            raise TypeError(f"{name} must have the result's dtype {result.dtype}, got {target.dtype}")
        if target.place != self._home:
            raise ValueError(
                f"{name} must be on {place_name(self._home)} like the input, got {place_name(target.place)}"
            )
        if overlap.overlaps_itself(target):
            raise ValueError(f"{name} must not overlap itself, got strides {target.strides} for shape {shape}")
        if any(overlap.shares_elements(target, other.memory) for other in self.outputs):
            raise ValueError(f"{name} must not overlap the call's other output")
        return target


def _writable(name: str, out: Any) -> View:
    kind_of(out).check_writable(name, out)
    return arrays.view_of(name, out)


def _view(argument: Argument) -> View:
    _, _, memory, buffer = argument
    return View(buffer.origin, memory.shape, memory.strides, memory.dtype, memory.place, buffer)
