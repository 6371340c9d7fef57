"""Runs a kernel's tasks on the pool."""

import functools
import struct
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from xkern.core import cache
from xkern.core.arrays import check_fits
from xkern.core.dtypes import DType
from xkern.core.threads import get_num_threads
from xkern.core.view import CPU, View, address_of, view_of_numpy
from xkern.cpu import jit, machine
from xkern.cpu.pool import JOB_WORDS, Pool

# A thread is added for each such amount of work. Less does not repay waking it.
NANOSECONDS_PER_THREAD = 20_000
# Work that a thread takes at a time: long enough to stream, and short enough to even out the finish.
NANOSECONDS_PER_CHUNK = 40_000

_pools: list[Pool] = []
_checking = threading.Lock()


def _pool() -> Pool:
    if not _pools:
        with cache.compile_lock:
            if not _pools:
                _pools.append(Pool())
    return _pools[0]


def _flatten(arguments: Iterable[Any], words: list[Any], arrays: list[Any]) -> None:
    for argument in arguments:
        if type(argument) is int:
            words.append(argument)
        elif isinstance(argument, tuple):
            _flatten(argument, words, arrays)
        elif isinstance(argument, View | np.ndarray):
            words.append(argument.address if isinstance(argument, View) else address_of(argument))
            arrays.append(argument)
        else:
            words.append(0 if argument is None else argument)


def threads_for(nanoseconds: float) -> int:
    """How many threads a job of this length would get."""
    return max(1, min(get_num_threads(), int(nanoseconds / NANOSECONDS_PER_THREAD)))


class Kernel(jit.Routine):
    """A compiled `loop(first, last, scratch, *arguments)`, which does the tasks from `first` up to `last`.

    Results must not depend on how the tasks are divided. `scratch` is the thread's own, 64-byte aligned and not zeroed.
    """

    takes_block = True

    def __init__(self, address: int, word_format: str) -> None:
        super().__init__(address, word_format)
        self._format = "q" * JOB_WORDS + word_format[3:]
        self._pack = struct.Struct(self._format).pack
        self._pool = _pool()

    def run(self, tasks: int, nanoseconds: float, *arguments: Any, scratch: int = 0, also: Sequence[Any] = ()) -> None:
        """Does all tasks, which take one thread about `nanoseconds`, with `scratch` bytes for each thread.

        A pointer is given as a `View`, a NumPy array or None. `also` lists arrays that are reached through addresses.
        """
        if not tasks:
            return
        threads = self._pool.hire(min(tasks, threads_for(nanoseconds)))
        chunk = max(1, min(tasks // (4 * threads), int(tasks * NANOSECONDS_PER_CHUNK / (nanoseconds + 1))))
        step = -(-scratch // 128) * 128
        memory = np.empty(threads * step + 128, np.uint8)
        start = -(-address_of(memory) // 128) * 128
        words = [self.address, tasks, chunk, threads, start, step, self._pool.address]
        arrays = list(also)
        _flatten(arguments, words, arrays)
        job = self._pack(*words)
        if machine.CHECKS_BOUNDS:
            self._run_checked(job, arrays, [(start + i * step, start + i * step + scratch) for i in range(threads)])
        else:
            self._pool.run(job)

    def bind(self, tasks: int, *arguments: Any, addresses: int, scratch: int = 0) -> Callable[..., None]:
        """A quick way to run on one thread: a function of the first `addresses` arguments, with the rest fixed.

        The caller keeps alive the arrays among `arguments`.
        """
        words: list[Any] = []
        _flatten(arguments, words, [])
        split = JOB_WORDS + addresses
        fixed = struct.pack(self._format[split:], *words)
        pack = functools.partial(struct.Struct(self._format[:split]).pack, self.address, tasks, tasks, 1)
        run = self._pool.run

        def run_plain(*given: int) -> None:
            run(pack(0, 0, 0, *given) + fixed)

        def run_with_scratch(*given: int) -> None:
            memory = np.empty(scratch + 64, np.uint8)
            run(pack(address_of(memory) + 63 & -64, 0, 0, *given) + fixed)

        return run_with_scratch if scratch else run_plain

    def _run_checked(self, job: bytes, arrays: list[Any], ranges: list[tuple[int, int]]) -> None:
        """With NUMBA_BOUNDSCHECK=1, every access of a kernel must lie within one of the call's arrays."""
        arrays = [*arrays, np.frombuffer(job, np.uint8)]
        ranges += [(each if isinstance(each, View) else view_of_numpy(each)).extent() for each in arrays]
        with _checking:
            jit.bounds_table[:2] = 0, 1 + len(ranges)  # the first range is the pool's board
            jit.bounds_table[4 : 4 + 2 * len(ranges)] = [bound for pair in ranges for bound in pair]
            self._pool.run(job)
            if stray := int(jit.bounds_table[0]):
                raise IndexError(f"a kernel reached {stray:#x}, outside {[tuple(map(hex, pair)) for pair in ranges]}")


def kernel(factory: Callable[..., jit.Source]) -> jit.Variants[Kernel]:
    """Declares a kernel by a function from its variant to its `source`."""
    return jit.Variants(Kernel, factory)


def empty(shape: tuple[int, ...], dtype: DType) -> View:
    """Temporary memory that all threads share."""
    check_fits(shape, dtype, CPU)
    return view_of_numpy(np.empty(shape, dtype))
