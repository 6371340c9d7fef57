"""A kernel's launch, which runs its tasks on the pool."""

import functools
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from xkern.core import cache
from xkern.core.integers import round_up
from xkern.core.threads import usable_threads
from xkern.core.view import Buffer, View, address_of, view_of_numpy
from xkern.cpu import jit, machine
from xkern.cpu.jit.declare import flattened
from xkern.cpu.jit.linker import Code
from xkern.cpu.runtime import bounds
from xkern.cpu.runtime.pool import JOB_WORDS, SCRATCH, Pool
from xkern.cpu.runtime.scratch import ALIGNMENT, ALL_GAPS, GAP, scratch_memory
from xkern.plans.backend import Launch

# Two amounts of work in nanoseconds, which drivers read too. A thread is added for each of the first, since less does
# not repay waking it. A thread takes the second at a time: enough to stream, and little enough to even out the finish.
PACE = np.array([20_000.0, 40_000.0])
PER_THREAD, PER_CHUNK = range(2)
CHUNKS_PER_THREAD = 4  # at least


@functools.cache
def thread_pool() -> Pool:
    return Pool()


def threads_for(nanoseconds: float) -> int:
    """Returns how many threads a job of this length would get."""
    return max(1, min(usable_threads(), int(nanoseconds / PACE[PER_THREAD])))


class Kernel(jit.Routine):
    """A compiled `loop(first, last, scratch, *arguments)`, which does the tasks from `first` up to `last`.

    Results must not depend on how the tasks are divided. `scratch` is the thread's own, 64-byte aligned and not zeroed.
    """

    takes_block = True

    def __init__(self, code: Code, word_format: str) -> None:
        super().__init__(code, word_format)
        self.pack = struct.Struct("q" * JOB_WORDS + word_format[3:]).pack
        with cache.compile_lock:
            self.pool = thread_pool()

    def launch(
        self, tasks: int, nanoseconds: float, *arguments: Any, scratch: int = 0, also: Sequence[np.ndarray] = ()
    ) -> "CpuLaunch":
        """Returns the launch of all tasks, which take one thread about `nanoseconds`, with `scratch` bytes a thread.

        A pointer is given as a `View`, a NumPy array or None. `also` lists tables that are reached through addresses.
        """
        return CpuLaunch(self, tasks, nanoseconds, list(flattened(arguments)), scratch, also)


class CpuLaunch(Launch):
    def __init__(
        self, kernel: Kernel, tasks: int, nanoseconds: float, words: list[Any], scratch: int, also: Sequence[np.ndarray]
    ) -> None:
        self.name = kernel.name
        self.tasks, self._pool, self._scratch_bytes = tasks, kernel.pool, scratch
        self._threads = threads = self._pool.start_helpers(max(1, min(tasks, threads_for(nanoseconds))))
        chunk = max(1, min(tasks // (CHUNKS_PER_THREAD * threads), int(tasks * PACE[PER_CHUNK] / (nanoseconds + 1))))
        gap = min(ALL_GAPS // threads, GAP) if scratch and threads > 1 else 0
        self._step = round_up(scratch + gap, ALIGNMENT)
        words = [kernel.address, tasks, chunk, threads, 0, self._step, self._pool.address, *words]
        arrays = {i: word for i, word in enumerate(words) if isinstance(word, View | np.ndarray)}
        views = {i: each if isinstance(each, View) else view_of_numpy(each) for i, each in arrays.items()}
        job = kernel.pack(*[views[i].address if i in views else word or 0 for i, word in enumerate(words)])
        self._views = [*views.values(), *map(view_of_numpy, also)]
        moving = {i: view for i, view in views.items() if type(view.owner) is Buffer}
        self.buffers = tuple([view.owner for view in moving.values()])
        self.held_bytes = sum(view.owner.nbytes for view in self._views if type(view.owner) is not Buffer)
        # The job is cut around the words that change, and packed again from those pieces.
        self._pieces: list[Any] = []
        edges = [-1, SCRATCH, *moving, len(words)]
        for before, after in zip(edges, edges[1:], strict=False):
            self._pieces += [job[8 * before + 8 : 8 * after], 0]
        self._pack = struct.Struct("=" + "".join(f"{len(piece)}sq" for piece in self._pieces[::2])).pack
        self._slots = [
            (3 + 2 * k, view.owner, view.address - view.owner.origin) for k, view in enumerate(moving.values())
        ]

    def run(self, addresses: Mapping[Buffer, int], session: Any) -> None:
        parts = self._pieces.copy()
        for part, buffer, offset in self._slots:
            parts[part] = addresses[buffer] + offset
        if self._step:
            memory = scratch_memory(self._threads * self._step)
            parts[1] = round_up(address_of(memory), ALIGNMENT)
        if self._threads > 1:  # a forked child has lost them
            self._pool.start_helpers(self._threads)
        if machine.CHECKS_BOUNDS:
            self._run_checked(self._pack(*parts), addresses, parts[1])
        else:
            self._pool.run(self._pack(*parts))

    def _run_checked(self, job: bytes, addresses: Mapping[Buffer, int], scratch: int) -> None:
        starts = [scratch + i * self._step for i in range(self._threads)]
        ranges = [(start, start + self._scratch_bytes) for start in starts]
        for view in (*self._views, view_of_numpy(np.frombuffer(job, np.uint8))):
            shift = addresses[view.owner] - view.owner.origin if type(view.owner) is Buffer else 0
            ranges.append((view.extent()[0] + shift, view.extent()[1] + shift))
        with bounds.checked(ranges):
            self._pool.run(job)


def kernel(factory: Callable[..., jit.Source]) -> jit.Variants[Kernel]:
    """Declares a kernel by a function from its variant to its `source`."""
    return jit.Variants(Kernel, factory)
