"""Repeats a call's launches on other arrays, without validating and planning again.

A recording numbers the memory that a call touches: its array arguments, then what it allocates. Each launch becomes a
step that takes those addresses. Anything else that a call does with an array abandons the recording.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from xkern.core.arrays import kind_of
from xkern.core.view import View

# Both also get the call's CUDA session, or None.
Step = Callable[[list[int], Any], None]
Allocation = Callable[[Any], tuple[Any, int]]

_MOST_ALLOCATIONS = 16  # a replay holds them all at once
_MOST_TABLE_BYTES = 1 << 20

# By call: its Replay, or else whether to record it the next time.
known: dict[Any, Replay | bool] = {}


class _ThisThread(threading.local):
    recording: Recording | None = None


this_thread = _ThisThread()


class Replay:
    def __init__(self, recording: Recording) -> None:
        self._open_session, self._allocations = recording.open_session, recording.allocations
        self._steps, self._kept = recording.steps, recording.kept
        self._results, self._same, self._apart = recording.results, recording.same, recording.apart
        self._given_results = [i for i in recording.results if i < len(recording.arguments)]

    def __call__(self, arrays: list[Any], addresses: list[int]) -> Any:
        """The result, or None if these arrays overlap in another way than the recorded ones."""
        for i, j in self._same:
            if addresses[i] != addresses[j]:
                return None
        for i, j, low, high in self._apart:
            if low < addresses[i] - addresses[j] < high:
                return None
        session = self._open_session and self._open_session()
        try:
            for allocate in self._allocations:
                array, address = allocate(session)
                arrays.append(array)
                addresses.append(address)
            for step in self._steps:
                step(addresses, session)
        finally:
            if session:
                session.close()
        for i in self._given_results:
            kind_of(arrays[i]).written(arrays[i])
        return arrays[self._results[0]] if len(self._results) == 1 else tuple([arrays[i] for i in self._results])


class Recording:
    def __init__(self, arguments: list[Any]) -> None:
        self.arguments = arguments
        self.open_session: Callable[[], Any] | None = None
        self.allocations: list[Allocation] = []
        self.steps: list[Step] = []
        self.kept: list[Any] = []
        self.results: list[int] = []
        self.same: list[tuple[int, int]] = []
        self.apart: list[tuple[int, int, int, int]] = []  # with the differences of address at which they overlap
        self.is_whole = True
        self._memory: list[View | None] = [None] * len(arguments)
        self._table_bytes = 0
        self._unread = len(arguments)  # any that is left was read by Python, as a size or a fill value

    def abandon(self) -> None:
        self.is_whole = False

    def saw(self, view: View) -> None:
        """An argument that the call uses where it lies."""
        self._unread -= any(argument is view.owner for argument in self.arguments)
        for i, argument in enumerate(self.arguments):
            if argument is view.owner:
                self._memory[i] = view

    def allocated(self, view: View, again: Allocation) -> None:
        self._memory.append(view)
        self.allocations.append(again)

    def keep(self, table: Any, size: int) -> None:
        self.kept.append(table)
        self._table_bytes += size

    def locate(self, view: View) -> tuple[int, int] | None:
        """The number of the memory that a view lies in, and its offset there. None for a constant, such as a number."""
        for i, memory in enumerate(self._memory):
            if memory is not None and memory.owner is view.owner:
                return i, view.address - memory.address
        if view.unbroadcast().size > 1:
            self.abandon()
        self.kept.append(view.owner)
        return None

    def finish(self, results: list[View], place: int | None) -> None:
        given = [view for view in self._memory[: len(self.arguments)] if view is not None and view.place == place]
        found = [self.locate(view) for view in results]
        self.results = [each[0] for each in found if each is not None]
        if self._unread or len(given) < len(self.arguments) or None in found:
            return self.abandon()
        for j, later in enumerate(given):
            for i, earlier in enumerate(given[:j]):
                if earlier.owner is later.owner:
                    self.same.append((i, j))
                elif i in self.results or j in self.results:
                    if earlier.may_overlap(later):
                        return self.abandon()
                    (start, end), (later_start, later_end) = earlier.extent(), later.extent()
                    gap = earlier.address - later.address
                    self.apart.append((i, j, gap + later_start - end, gap + later_end - start))
        # An array that was both an input and `out` is returned as the later argument, which is `out`.
        self.results = [max((j for i, j in self.same if i == result), default=result) for result in self.results]

    def replay(self) -> Replay | None:
        small = len(self.allocations) <= _MOST_ALLOCATIONS and self._table_bytes <= _MOST_TABLE_BYTES
        return Replay(self) if self.is_whole and self.results and small else None
