"""Loads the back ends. Neither is imported before a call needs it, though any call needs the CPU's `call_key`."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from xkern.core import cache, recycling
from xkern.core.arrays import Kind
from xkern.core.checks import shown
from xkern.core.dtypes import uint8
from xkern.core.view import CPU, CURRENT_GPU, address_of
from xkern.plans.backend import Backend

if TYPE_CHECKING:
    from xkern.cuda.runtime.session import GpuSession

# Any part of a back end is imported under this lock. A fork waits for it, so no child inherits an import in mid-flight.
importing = cache.compile_lock


def parse_device(device: object) -> int:
    """Returns a place, or CURRENT_GPU."""
    if not isinstance(device, str) and type(device).__name__ != "device":  # torch's devices spell themselves alike
        raise TypeError(f"device must be a string such as 'cpu', 'cuda' or 'cuda:1', got {shown(device)}")
    if (place := _place_named(str(device))) is None:
        raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:<number>', got {shown(device)}")
    return place


@functools.lru_cache(maxsize=64)
def _place_named(name: str) -> int | None:
    match = re.fullmatch(r"(cpu)|cuda(?::([0-9]{1,9}))?", name.lower())
    return match and (CPU if match[1] else int(match[2] or CURRENT_GPU))


@functools.cache
def backend(place: int) -> Backend:
    with importing:
        if place == CPU:
            from xkern.cpu import backend as cpu

            return cpu
        from xkern.cuda import backend as cuda

        return cuda


@functools.cache
def _gpu_sessions() -> type[GpuSession]:
    with importing:
        from xkern.cuda.runtime.session import GpuSession

    return GpuSession


def gpu_session(place: int, kind: Kind) -> GpuSession:
    """Work goes to the stream that the library of `kind` is using on that GPU."""
    return _gpu_sessions()(place, kind)


def gpu_count() -> int:
    return _gpu_sessions().device_count()


class _HostSession:
    place = CPU

    def borrow(self, size: int) -> tuple[int, Any]:
        memory = recycling.empty((size,), uint8)
        return address_of(memory), memory

    def outlive_launches(self, given: Iterable[object]) -> None:
        pass

    def close(self) -> None:
        pass


HOST = _HostSession()
