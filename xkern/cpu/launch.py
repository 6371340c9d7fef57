"""Runs a kernel's tasks on the pool."""

import struct
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from xkern.core import cache, replay
from xkern.core.call import temporary
from xkern.core.dtypes import DType
from xkern.core.threads import get_num_threads
from xkern.core.view import View, address_of, view_of_numpy
from xkern.cpu import jit, machine
from xkern.cpu.pool import JOB_WORDS, SCRATCH, Pool

# A thread is added for each such amount of work. Less does not repay waking it.
NANOSECONDS_PER_THREAD = 20_000
# Work that a thread takes at a time: long enough to stream, and short enough to even out the finish.
NANOSECONDS_PER_CHUNK = 40_000
_MOST_KEPT_SCRATCH_BYTES = 16 << 20

_pools: list[Pool] = []
_checking = threading.Lock()


def _pool() -> Pool:
    if not _pools:
        with cache.compile_lock:
            if not _pools:
                _pools.append(Pool())
    return _pools[0]


class _Caller(threading.local):
    # Kept from call to call: freeing it lets malloc return the pages, and faulting them in again can outlast a kernel.
    scratch: tuple[int, np.ndarray] | None = None


caller = _Caller()


def _scratch(size: int) -> tuple[int, np.ndarray]:
    """An address aligned to 128 bytes, and its owner."""
    found = caller.scratch
    if found is None or found[1].size < size + 128:
        memory = np.empty(size + 128, np.uint8)
        found = address_of(memory) + 127 & -128, memory
        if size <= _MOST_KEPT_SCRATCH_BYTES:
            caller.scratch = found
    return found


def _flatten(arguments: Iterable[Any], words: list[Any], arrays: dict[int, Any]) -> None:
    """Appends the arguments' words, and notes the position of each array's."""
    for argument in arguments:
        if type(argument) is int:
            words.append(argument)
        elif isinstance(argument, tuple):
            _flatten(argument, words, arrays)
        elif isinstance(argument, View | np.ndarray):
            arrays[len(words)] = argument
            words.append(argument.address if isinstance(argument, View) else address_of(argument))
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
        start, _memory = _scratch(threads * step)
        words = [self.address, tasks, chunk, threads, start, step, self._pool.address]
        arrays: dict[int, Any] = {}
        _flatten(arguments, words, arrays)
        job = self._pack(*words)
        if recording := replay.this_thread.recording:
            self._record(recording, job, arrays, also, threads * step)
        if machine.CHECKS_BOUNDS:
            ranges = [(start + i * step, start + i * step + scratch) for i in range(threads)]
            self._run_checked(job, [*arrays.values(), *also], ranges)
        else:
            self._pool.run(job)

    def _record(
        self, recording: replay.Recording, job: bytes, arrays: dict[int, Any], also: Sequence[Any], scratch: int
    ) -> None:
        if machine.CHECKS_BOUNDS or any(isinstance(each, View) and recording.locate(each) for each in also):
            return recording.abandon()
        for table in (*arrays.values(), *also):
            if isinstance(table, np.ndarray):
                recording.keep(table, table.nbytes)
        # The job is cut around the words that change, and packed again from those pieces.
        pieces: list[Any] = [job[: 8 * SCRATCH], 0]
        moving, done = [], SCRATCH + 1
        for position, array in arrays.items():
            if isinstance(array, View) and (found := recording.locate(array)):
                pieces += [job[8 * done : 8 * position]] if position > done else []
                moving.append((len(pieces), *found))
                pieces.append(0)
                done = position + 1
        pieces.append(job[8 * done :])
        pack = struct.Struct("=" + "".join("q" if piece == 0 else f"{len(piece)}s" for piece in pieces)).pack
        run = self._pool.run

        def step(addresses: list[int], session: None) -> None:
            parts = pieces.copy()
            for part, memory, offset in moving:
                parts[part] = addresses[memory] + offset
            if scratch:
                parts[1], _memory = _scratch(scratch)
            run(pack(*parts))

        recording.steps.append(step)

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
    return temporary(shape, dtype)
