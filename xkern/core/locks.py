"""Keeps forks and interrupts out of work that must not be left half done."""

import ctypes
import logging  # noqa: F401
import os
import signal
import threading
from types import FrameType
from typing import Any

# Their handlers raise, and the program may then go on: Ctrl-C, and the usual way to put a time limit on a call.
_INTERRUPTS = [getattr(signal, name) for name in ("SIGINT", "SIGALRM") if hasattr(signal, name)]
_SIGACTION_BYTES = 512  # more than any system's struct has


def hold_across_forks(lock: Any) -> None:
    """A fork waits for `lock`, so that the child inherits neither it nor what it guards in mid-change.

    Forks take such locks in the reverse order of registration. `logging` is imported above so that its lock, which
    the compiler uses, is taken after these.
    """
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


def _set_python_handler(number: int, handler: Any) -> None:
    """Unlike `signal.signal`, it leaves in place a native handler that some library has put in front of Python's."""
    if os.name != "posix":
        signal.signal(number, handler)
        return
    sigaction, native = ctypes.pythonapi.sigaction, ctypes.create_string_buffer(_SIGACTION_BYTES)
    sigaction(number, None, native)
    signal.signal(number, handler)
    sigaction(number, native, None)


class CriticalSection:
    """A reentrant lock that forks wait for. Ctrl-C waits too.

    Python cannot recover from an interrupted import of a large package, such as numba.
    """

    def __init__(self) -> None:
        self._lock, self._depth = threading.RLock(), 0
        self._handlers: dict[int, Any] = {}
        self._pending: dict[int, FrameType | None] = {}
        hold_across_forks(self._lock)

    def __enter__(self) -> None:
        self._lock.acquire()
        try:
            for number in () if self._depth else _INTERRUPTS:
                if callable(handler := signal.getsignal(number)):
                    self._handlers[number] = handler
                    _set_python_handler(number, self._postpone)
        except ValueError:  # not the main thread, which alone is interrupted
            self._handlers = {}
        except BaseException:
            self._release()
            raise
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        self._release()

    def allow_interrupts(self) -> None:
        """For the holder, at a point where it can stop."""
        while self._pending:
            number, frame = self._pending.popitem()
            self._handlers[number](number, frame)

    def _postpone(self, number: int, frame: FrameType | None) -> None:
        self._pending[number] = frame

    def _release(self) -> None:
        handlers, pending = {}, {}
        try:
            if not self._depth:
                for number, handler in self._handlers.items():
                    _set_python_handler(number, handler)
                handlers, pending, self._handlers, self._pending = self._handlers, self._pending, {}, {}
        finally:
            self._lock.release()
        for number, frame in pending.items():
            handlers[number](number, frame)
