"""Keeps memory alive while work that its owner knows nothing of may still use it.

A pool gives dropped memory out again at once, which is safe only on the stream that used it last. xkern's launches are
on CuPy's stream, and a library such as JAX has streams of its own.
"""

import collections
import threading
import weakref

from xkern.cuda.runtime.driver import Driver, Event, Stream

_MOST_RETURNED_BYTES = 64 << 20  # of one GPU, before it is waited for
_LEAST_COUNTED_BYTES = 64 << 10  # of one result, which bounds their number


class Lifetimes:
    """Those of one driver."""

    def __init__(self, driver: Driver) -> None:
        self._driver, self._lock = driver, threading.Lock()
        self._held: list[tuple[Event, object]] = []
        self._returned: dict[int, collections.deque[tuple[int, object]]] = {}  # by GPU, with their sizes

    def hold(self, owner: object, stream: Stream) -> None:
        """Keeps `owner` until the stream has done all that is queued on it now, and a later call has noticed."""
        event = self._driver.mark(stream)
        with self._lock:
            self._held.append((event, owner))
        self.release_finished(stream)

    def release_finished(self, stream: Stream) -> None:
        if self._held and not self._driver.is_capturing(stream):  # asking an event would spoil a capture
            with self._lock:
                before, self._held = self._held, [each for each in self._held if not each[0].done]
            del before  # outside the lock, since an owner's finaliser may call xkern

    def lend(self, handle: object, owner: object, size: int, place: int) -> None:
        """Keeps `owner` after another library has dropped `handle`, until the whole GPU has been waited for.

        That library's streams are not known. The GPU `place` is current.
        """
        returned = self._returned.setdefault(place, collections.deque())
        weakref.finalize(handle, returned.append, (max(size, _LEAST_COUNTED_BYTES), owner)).atexit = False
        with self._lock:
            dropped = returned.copy()
            if sum(size for size, _ in dropped) > _MOST_RETURNED_BYTES:
                self._driver.wait_for_device()
                for _ in dropped:
                    returned.popleft()
