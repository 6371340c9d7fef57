"""The thread pool. Its loops are native code, so handing out work needs no GIL.

A job's tasks are dealt to the threads in equal runs. Each thread takes chunks from its own run and then from the
others'. The caller works too, and never waits for a helper that has not started. A caller that finds the pool taken
by another works alone.
"""

import ctypes
import os
from typing import Any

import numpy as np

from xkern.core import cache
from xkern.core.dtypes import int64
from xkern.core.threads import MAX_THREADS
from xkern.cpu.jit import Signature, Source, inline, source, traced
from xkern.cpu.jit.helpers import words_at
from xkern.cpu.jit.linker import bounds_table, immortal
from xkern.cpu.runtime import affinity
from xkern.cpu.simd import system
from xkern.cpu.simd.memory import Pointer

# The words of a job, which the kernel's own arguments follow.
_KERNEL, _TASKS, _CHUNK, _THREADS, SCRATCH, _SCRATCH_STEP, _SHARED, JOB_WORDS = range(8)
# The words that the threads share. Each group has a pair of cache lines to itself.
_LINE = 16
_ACQUIRE, _RELEASE = 0, 1  # CPython's portable lock functions
STARTED = 2  # how many helpers there are
_TAKEN, _JOB, _SERIAL, _WORKING = _LINE, 2 * _LINE, 2 * _LINE + 1, 3 * _LINE
_JOBS = _TAKEN + 1  # counts them, roughly
_WORKERS = 4 * _LINE
_NEXT_TASK, _ASLEEP, _SEMAPHORE, _NUMBER, _THREAD = range(5)  # the words of each thread

_HELPER_SPINS = 6000  # about 150 µs: calls in a row find the helpers awake
_CALLER_SPINS = 4000
_JOBS_PER_WAKING = 13  # among those too short to repay it by themselves. A prime, to suit a loop of any few calls

_read = traced(system.atomic_read)
_add = traced(system.atomic_update, operation="add")
_exchange = traced(system.atomic_update, operation="xchg")
_pause = traced(system.pause)
_set_float_mode = traced(system.set_float_mode)


@Signature
def _release(lock: int) -> None:
    """CPython's PyThread_release_lock."""


@Signature
def _acquire(lock: int, microseconds: int, interruptible: int) -> None:
    """CPython's PyThread_acquire_lock_timed."""


@Signature
def _run_tasks(first: int, last: int, scratch: int, arguments: Pointer) -> None:
    """A `Kernel`."""


@Signature
def run_job(job: int) -> None:
    """Returns when all tasks of the job at this address are done."""


@Signature
def _serve(worker: Pointer) -> None:
    """A helper's whole life."""


@traced
def takes_short_job(shared: Pointer) -> Any:
    """A spinning helper does. Now and then one is woken for it, and then stays awake if such jobs come in a row."""
    is_spinning = (shared[STARTED] > 0) & (system.atomic_read(shared + (_WORKERS + _LINE + _ASLEEP)) == 0)
    return is_spinning | (shared[_JOBS] == _JOBS_PER_WAKING - 1)


@inline
def _wake(shared: Pointer, worker: Pointer) -> None:
    if _read(worker + _ASLEEP) and _exchange(worker + _ASLEEP, 0):
        processor = affinity.keep_away(worker[_THREAD])  # which is 0 for the caller
        _release(shared[_RELEASE], worker[_SEMAPHORE])
        affinity.let_back(worker[_THREAD], processor)


@inline
def _sleep_while(shared: Pointer, worker: Pointer, word: int, value: int) -> None:
    """Waits for `_wake`, unless the shared word has already changed. A timed nap may last 15 ms on Windows."""
    _exchange(worker + _ASLEEP, 1)
    # If the word has changed and its writer has seen the flag, the semaphore is released and must be taken.
    if _read(shared + word) == value or not _exchange(worker + _ASLEEP, 0):
        _acquire(shared[_ACQUIRE], worker[_SEMAPHORE], -1, 0)


@inline
def _wake_next(shared: Pointer, thread: int, threads: int) -> None:
    """Each thread wakes two more, so that nobody pays for waking them all."""
    for other in range(2 * thread + 1, min(2 * thread + 3, threads)):
        _wake(shared, shared + _WORKERS + other * _LINE)


@inline
def _work(shared: Pointer, job: Pointer, thread: int) -> None:
    tasks, chunk, threads = job[_TASKS], job[_CHUNK], job[_THREADS]
    _wake_next(shared, thread, threads)
    for turn in range(threads):
        owner = (thread + turn) % threads
        counter = shared + _WORKERS + owner * _LINE + _NEXT_TASK
        end = (owner + 1) * tasks // threads
        while _read(counter) < end:
            first = _add(counter, chunk)
            if first < end:
                scratch = job[SCRATCH] + thread * job[_SCRATCH_STEP]
                _run_tasks(job[_KERNEL], first, min(first + chunk, end), scratch, job + JOB_WORDS)


@run_job.routine
def _lead() -> Source:
    def lead(at: int) -> None:
        job = words_at(at)
        shared, threads = words_at(job[_SHARED]), job[_THREADS]
        callers_mode = _set_float_mode(0)
        shared[_JOBS] = shared[_JOBS] + 1 if shared[_JOBS] < _JOBS_PER_WAKING - 1 else 0
        if threads == 1 or _exchange(shared + _TAKEN, 1):
            _run_tasks(job[_KERNEL], 0, job[_TASKS], job[SCRATCH], job + JOB_WORDS)
        else:
            for thread in range(threads):
                shared[_WORKERS + thread * _LINE + _NEXT_TASK] = thread * job[_TASKS] // threads
            _exchange(shared + _JOB, at)
            _add(shared + _SERIAL, 1)
            _work(shared, job, 0)
            _exchange(shared + _JOB, 0)
            spins, working = 0, _read(shared + _WORKING)
            while working:
                spins += 1
                _pause(shared)
                if spins > _CALLER_SPINS:  # the helper may have lost its core, so offer it this one
                    _sleep_while(shared, shared + _WORKERS, _WORKING, working)
                working = _read(shared + _WORKING)
            _exchange(shared + _TAKEN, 0)
        _set_float_mode(callers_mode)

    return source(lead)


@_serve.routine
def _help() -> Source:
    def help_forever(worker: Pointer) -> None:
        _set_float_mode(0)
        thread = worker[_NUMBER]
        shared = worker - (_WORKERS + thread * _LINE)
        seen, spins, worker[_THREAD] = 0, 0, affinity.own_thread(thread)
        while worker[_SEMAPHORE]:  # for ever
            serial = _read(shared + _SERIAL)
            if serial != seen:
                seen = serial
                _add(shared + _WORKING, 1)  # before looking: the caller keeps its job alive while anyone is counted
                at = _read(shared + _JOB)
                if at and thread < words_at(at)[_THREADS]:
                    _work(shared, words_at(at), thread)
                    spins = 0
                if _add(shared + _WORKING, -1) == 1:
                    _wake(shared, shared + _WORKERS)
            elif spins < _HELPER_SPINS:
                spins += 1
                _pause(shared)
            else:
                _sleep_while(shared, worker, _SERIAL, seen)
                spins = 0

    return source(help_forever, worker=int64)


def _held_lock() -> int:
    lock = ctypes.PYFUNCTYPE(ctypes.c_int64)(("PyThread_allocate_lock", ctypes.pythonapi))()
    ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int64, ctypes.c_int)(("PyThread_acquire_lock", ctypes.pythonapi))(lock, 0)
    return int(lock)


def _start_thread(function: int, argument: int) -> bool:
    """A thread of the system's. One from `threading` would be a greenlet under gevent, and block all others."""
    start = ctypes.PYFUNCTYPE(ctypes.c_long, ctypes.c_int64, ctypes.c_int64)
    return bool(start(("PyThread_start_new_thread", ctypes.pythonapi))(function, argument) != -1)


class Pool:
    def __init__(self) -> None:
        # Calls through CFUNCTYPE release the GIL.
        self.lead = _lead().address
        self.run = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(self.lead)
        self._memory = immortal(np.zeros(_WORKERS + (MAX_THREADS + 1) * _LINE, np.int64))
        self.shared = self._memory[-self._memory.ctypes.data % 128 // 8 :]
        self.address: int = self.shared.ctypes.data
        bounds_table[1:4] = 1, self.address, self.address + self.shared.nbytes
        self.reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        """Starts with no helpers, as a forked child must."""
        self._threads = 1
        self.shared[:] = 0
        for word, name in ((_ACQUIRE, "PyThread_acquire_lock_timed"), (_RELEASE, "PyThread_release_lock")):
            self.shared[word] = ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0
        self.shared[_WORKERS + _SEMAPHORE] = _held_lock()  # the caller's

    def start_helpers(self, threads: int) -> int:
        """Starts helpers until `threads` can work, the caller included. Returns how many can."""
        if threads > self._threads:
            with cache.compile_lock:  # an interrupt must not leave a helper uncounted
                for thread in range(self._threads, threads):
                    worker = self.shared[_WORKERS + thread * _LINE :]
                    worker[_NUMBER], worker[_SEMAPHORE] = thread, worker[_SEMAPHORE] or _held_lock()
                    if not _start_thread(_help().address, worker.ctypes.data):  # the system allows no more
                        break
                    self._threads, self.shared[STARTED] = thread + 1, thread
        return min(threads, self._threads)
