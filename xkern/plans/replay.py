"""The records that `ops.replay` writes, and that the native code of `cpu.runtime.replay` reads by position."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

# How a key takes an object that is neither an array nor one of Python's own scalars, tuples and lists.
NOT_AT_ALL, BY_IDENTITY, BY_ITEMS = range(-1, 2)
SEEN_CALLS = 512  # a power of two


class ReplayStep(NamedTuple):
    words: list[np.ndarray]  # of its driver
    arguments: tuple[object, ...]  # whose slots count the call's parts, and then the arrays that are made


class Replay(NamedTuple):
    makers: tuple[Callable[[], object], ...]
    steps: tuple[ReplayStep, ...]
    returned: Callable[[list[object]], object]  # it picks the result from the slots
    held: object  # all whose addresses are in the key or the words


class Library(NamedTuple):
    """What must be asked about torch's tensors, besides how they lie."""

    state: Callable[[], int]  # a number for the settings that matter, or -1 if anything must see the call
    room: Callable[[Any], int]  # how many elements its storage has from its first on, or -1 if it is not plain
    maker: Callable[[tuple[int, ...], tuple[int, ...], np.dtype], Callable[[], object]]  # of a shape, strides and dtype


class Replayer(NamedTuple):
    find: Callable[[bytes], object]  # a key's `Replay` as a bare tuple, False if it can have none, or else None
    seen: np.ndarray  # the hashes of some keys that were not found
    record: Callable[..., object]  # of the key, the parts, the function, its arguments and its keywords
    listeners: Mapping[int, object]  # nothing is replayed while there are any
    way_of: Callable[[object], int]
    libraries: list[Library]  # torch, once there are tensors to read
    is_logged: Callable[[], bool]
    usable_threads: Callable[[], int]
    caller: object
    memory_name: str  # of its attribute
    enter: Callable[..., int]
