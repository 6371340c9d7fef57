"""A driver with its constants: all that a call's options, types and ranks decide. It runs on any sizes."""

import functools
import inspect
import struct
import typing
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from xkern.core import cache
from xkern.core.arrays import HOST_MEMORY
from xkern.core.dtypes import int64
from xkern.core.threads import usable_threads
from xkern.core.view import Buffer, View, address_of, view_of_numpy
from xkern.cpu import jit, machine
from xkern.cpu.jit.declare import flattened, parameter_kinds
from xkern.cpu.runtime import arguments as native
from xkern.cpu.runtime import bounds, driver, launch
from xkern.cpu.runtime.scratch import caller, scratch_memory
from xkern.plans.backend import Launch

_KINDS = {driver.Array: native.ARRAY, driver.Arrays: native.LIST, int: native.INTEGER, float: native.REAL}


class _Compiled(jit.Routine):
    takes_block = True


class Driver:
    """Declares a driver, by a function from its variant to its `source`. See `cpu.runtime.driver`."""

    def __init__(self, factory: Callable[..., jit.Source]) -> None:
        @functools.wraps(factory)
        def typed(*variant: Hashable) -> jit.Source:
            function, pointers = factory(*variant)
            return jit.source(function, **dict.fromkeys(("context", "shape", "strides", "records"), int64), **pointers)

        self.name = factory.__module__.removeprefix("xkern.")
        self.compiled = jit.Variants(_Compiled, typed)
        self.hints = functools.cache(lambda *variant: list(typing.get_type_hints(factory(*variant).function).values()))


class BoundDriver:
    """`constants` is the driver's named tuple, in which a NumPy array stands for its address.

    `routines` gives the kernel or routine for a key of the driver's. The first `outputs` arrays are written, and if
    `in_place` they may be an input's very elements. Nothing is compiled until a call needs it.
    """

    def __init__(
        self,
        declared: Driver,
        variant: tuple[Hashable, ...],
        constants: tuple[Any, ...],
        routines: Callable[..., jit.Routine],
        *,
        outputs: int = 1,
        in_place: bool = False,
        held: Sequence[jit.Routine] = (),
    ) -> None:
        self.name = declared.name
        self._held = held  # those whose addresses are among the constants
        self._declared, self._variant, self._constants, self._make_routine = declared, variant, constants, routines
        self._outputs, self._sharing = outputs, native.IN_PLACE if in_place else native.APART
        self._routines: dict[int, jit.Routine] = {}
        self.words: list[Any] = [None, None]  # for unchecked arguments, and for checked ones
        self._enter: Callable[..., int] = lambda *_: driver.LACKS_DRIVER

    def run(self, arguments: tuple[Any, ...], slots: list[Any] | None = None, is_checked: bool = False) -> bool:
        """Runs the driver on NumPy arrays, `View`s, None, lists and Python numbers. Their dtypes are not looked at.

        A `Slot` among them stands for one of the `slots`. False if the call is declined, with nothing written. Unless
        it `is_checked`, that includes empty arrays, and outputs that may overlap anything.
        """
        memory, threads = caller.memory, usable_threads()
        while status := self._enter(memory, self.words[is_checked], threads, arguments, slots):
            details, status = divmod(status, 1 << driver.STATUS_BITS)
            if status == driver.DECLINED:
                return False
            if status == driver.LACKS_MEMORY:
                memory = scratch_memory(details)
            elif status == driver.LACKS_THREADS:
                if (started := launch.thread_pool().start_helpers(details)) < details:
                    threads = started
            else:
                self._load(details if status == driver.LACKS_ROUTINE else None)
        return True

    def launch(self, *arguments: Any) -> Launch:
        """Returns the launch of a checked call, with `View`s for its arrays. The driver must not decline it."""
        return _DriverLaunch(self, arguments)

    def _load(self, key: int | None) -> None:
        """Loads the driver, or the routine for a key."""
        with cache.compile_lock:
            if key is not None:
                count = len(inspect.signature(self._make_routine).parameters)
                fields = [key >> driver.KEY_BITS * i & (1 << driver.KEY_BITS) - 1 for i in range(count)]
                self._routines[key] = self._make_routine(*fields)
            _, constants_type, *parameters, _ = self._declared.hints(*self._variant)
            kinds = [_KINDS[each] for each in parameters]
            given = [address_of(each) if isinstance(each, np.ndarray) else each for each in flattened(self._constants)]
            packed = struct.pack("".join("d" if x is float else "q" for x in parameter_kinds(constants_type)), *given)
            address, pool = self._declared.compiled(*self._variant).address, launch.thread_pool()
            counts = len(kinds), len(given), len(self._routines)
            shared = pool.address, pool.lead, address_of(launch.PACE)
            routines = [word for key, routine in self._routines.items() for word in (key, routine.address)]
            tables = kinds + np.frombuffer(packed, int64).tolist() + [*routines, 0, 0]
            header = native.Header._make((address, self._outputs, self._sharing, HOST_MEMORY, *counts, *shared))
            headers = header, header._replace(sharing=native.CHECKED)
            self.words[:] = [np.array([*each, *tables], int64) for each in headers]
            self._enter = self._enter_checked if machine.CHECKS_BOUNDS else native.entry()

    def _enter_checked(
        self, memory: np.ndarray, words: np.ndarray, threads: int, arguments: tuple[Any, ...], slots: list[Any] | None
    ) -> int:
        arrays = [launch.PACE, words, *flattened(self._constants), *arguments, slots]
        with bounds.checked([view.extent() for view in _views(arrays)]):
            return native.entry()(memory, words, threads, arguments, slots)


def _views(arguments: Sequence[Any]) -> Iterator[View]:
    for each in arguments:
        if type(each) is list:
            yield from _views(each)
        elif isinstance(each, View | np.ndarray):
            yield each if isinstance(each, View) else view_of_numpy(each)


def _placed(argument: Any, addresses: Mapping[Buffer, int]) -> Any:
    if type(argument) is not View:
        return [_placed(each, addresses) for each in argument] if type(argument) is list else argument
    owner = argument.owner
    shift = addresses[owner] - owner.origin if type(owner) is Buffer else 0
    return View(argument.address + shift, argument.shape, argument.strides, argument.dtype, argument.place, None)


class _DriverLaunch(Launch):
    def __init__(self, bound: BoundDriver, arguments: tuple[Any, ...]) -> None:
        self._bound, self._arguments, views = bound, arguments, list(_views(arguments))
        self.name = bound.name
        self.buffers = tuple([view.owner for view in views if type(view.owner) is Buffer])
        self.held_bytes = sum(view.owner.nbytes for view in views if type(view.owner) is not Buffer)

    def run(self, addresses: Mapping[Buffer, int], session: Any) -> None:
        if not self._bound.run(tuple([_placed(each, addresses) for each in self._arguments]), is_checked=True):
            raise AssertionError("a driver declined a call that had been checked")
