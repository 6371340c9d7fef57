"""The thread pool. Its loops are native code, so handing out work needs no GIL.

A job's tasks are dealt to the threads in equal runs. Each thread takes chunks from its own run and then from the
others'. The caller works too, and never waits for a helper that has not started. A caller that finds the pool taken
by another works alone.
"""

import ctypes
import os
import threading
from collections.abc import Callable

import numpy as np

from xkern.core import replay
from xkern.core.dtypes import int64
from xkern.cpu.jit import Source, bounds_table, inline, routine, source, traced
from xkern.cpu.simd import system
from xkern.cpu.simd.memory import Pointer, pointer_at

MAX_THREADS = 256

# The words of a job, which the kernel's own arguments follow.
_KERNEL, _TASKS, _CHUNK, _THREADS, SCRATCH, _SCRATCH_STEP, _BOARD, JOB_WORDS = range(8)
# The words of the board that the threads share. Each group has a pair of cache lines to itself.
_LINE = 16
_ACQUIRE, _RELEASE, _NEVER_FREE = 0, 1, 2  # CPython's portable lock functions, and a lock on which to nap
_TAKEN, _JOB, _SERIAL, _WORKING = _LINE, 2 * _LINE, 2 * _LINE + 1, 3 * _LINE
_SEATS = 4 * _LINE
_NEXT_TASK, _ASLEEP, _BELL = 0, 1, 2  # the words of a thread's seat

_HELPER_SPINS = 6000  # about 150 µs: calls in a row find the helpers awake
_CALLER_SPINS = 4000
_NAP_MICROSECONDS = 30

_read = traced(system.atomic_read)
_add = traced(system.atomic_update, operation="add")
_exchange = traced(system.atomic_update, operation="xchg")
_pause = traced(system.pause)
_set_float_mode = traced(system.set_float_mode)
_call = traced(system.call_address)
_words_at = traced(pointer_at, dtype=int64)


@inline
def _wake_next(board: Pointer, thread: int, threads: int) -> None:
    """Each thread wakes two more, so that nobody pays for waking them all."""
    for other in range(2 * thread + 1, min(2 * thread + 3, threads)):
        seat = board + _SEATS + other * _LINE
        if _read(seat + _ASLEEP) and _exchange(seat + _ASLEEP, 0):
            _call(board[_RELEASE], seat[_BELL])


@inline
def _work(board: Pointer, job: Pointer, thread: int) -> None:
    tasks, chunk, threads = job[_TASKS], job[_CHUNK], job[_THREADS]
    _wake_next(board, thread, threads)
    for turn in range(threads):
        owner = (thread + turn) % threads
        counter = board + _SEATS + owner * _LINE + _NEXT_TASK
        end = (owner + 1) * tasks // threads
        while _read(counter) < end:
            first = _add(counter, chunk)
            if first < end:
                scratch = job[SCRATCH] + thread * job[_SCRATCH_STEP]
                _call(job[_KERNEL], first, min(first + chunk, end), scratch, job + JOB_WORDS)


@routine
def _lead() -> Source:
    def lead(address: int) -> None:
        job = _words_at(address)
        board, threads = _words_at(job[_BOARD]), job[_THREADS]
        callers_mode = _set_float_mode(0)
        if threads == 1 or _exchange(board + _TAKEN, 1):
            _call(job[_KERNEL], 0, job[_TASKS], job[SCRATCH], job + JOB_WORDS)
        else:
            for thread in range(threads):
                board[_SEATS + thread * _LINE + _NEXT_TASK] = thread * job[_TASKS] // threads
            _exchange(board + _JOB, address)
            _add(board + _SERIAL, 1)
            _work(board, job, 0)
            _exchange(board + _JOB, 0)
            spins = 0
            while _read(board + _WORKING):
                spins += 1
                _pause(board)
                if spins > _CALLER_SPINS:  # the helper may have lost its core, so offer it this one
                    _call(board[_ACQUIRE], board[_NEVER_FREE], _NAP_MICROSECONDS, 0)
            _exchange(board + _TAKEN, 0)
        _set_float_mode(callers_mode)

    return source(lead)


@routine
def _help() -> Source:
    def help_forever(board: Pointer, thread: int) -> None:
        _set_float_mode(0)
        seat = board + _SEATS + thread * _LINE
        seen, spins = 0, 0
        while board[_NEVER_FREE]:
            serial = _read(board + _SERIAL)
            if serial != seen:
                seen = serial
                _add(board + _WORKING, 1)  # before looking: the caller keeps its job alive while anyone is counted
                address = _read(board + _JOB)
                if address and thread < _words_at(address)[_THREADS]:
                    _work(board, _words_at(address), thread)
                    spins = 0
                _add(board + _WORKING, -1)
            elif spins < _HELPER_SPINS:
                spins += 1
                _pause(board)
            else:
                _exchange(seat + _ASLEEP, 1)
                # If a job came meanwhile and its caller has seen the flag, the bell rings and must be answered.
                if _read(board + _SERIAL) == seen or not _exchange(seat + _ASLEEP, 0):
                    _call(board[_ACQUIRE], seat[_BELL], -1, 0)
                spins = 0

    return source(help_forever, board=int64)


def _held_lock() -> int:
    lock = ctypes.PYFUNCTYPE(ctypes.c_int64)(("PyThread_allocate_lock", ctypes.pythonapi))()
    ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int64, ctypes.c_int)(("PyThread_acquire_lock", ctypes.pythonapi))(lock, 0)
    return int(lock)


class Pool:
    def __init__(self) -> None:
        # Calls through CFUNCTYPE release the GIL.
        self.run = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(_lead().address)
        self._memory = np.zeros(_SEATS + (MAX_THREADS + 1) * _LINE, np.int64)
        self.board = self._memory[-self._memory.ctypes.data % 128 // 8 :]
        self.address: int = self.board.ctypes.data
        bounds_table[1:4] = 1, self.address, self.address + self.board.nbytes
        self.reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        """Starts with no helpers, as a forked child must."""
        replay.known.clear()  # they count on helpers
        self._threads = 1
        self._hiring = threading.Lock()
        self.board[:] = 0
        for word, name in ((_ACQUIRE, "PyThread_acquire_lock_timed"), (_RELEASE, "PyThread_release_lock")):
            self.board[word] = ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0
        self.board[_NEVER_FREE] = _held_lock()

    def hire(self, threads: int) -> int:
        """Starts helpers until `threads` can work, the caller included. Returns how many can."""
        if threads > self._threads:
            serve = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)(_help().address)
            with self._hiring:
                for thread in range(self._threads, min(threads, MAX_THREADS)):
                    self.board[_SEATS + thread * _LINE + _BELL] = _held_lock()
                    helper = threading.Thread(None, self._serve, f"xkern-{thread}", (serve, thread), daemon=True)
                    try:
                        helper.start()
                    except RuntimeError:  # the system allows no more threads
                        break
                    self._threads = thread + 1
        return min(threads, self._threads)

    def _serve(self, serve: Callable[[int, int], None], thread: int) -> None:
        """Never returns, and so keeps the board alive for as long as the thread."""
        serve(self.address, thread)
