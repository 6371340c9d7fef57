"""A stand-in for xkern's CUDA driver, whose GPU memory is the host's."""

import bisect
import collections
import ctypes
import threading
import types
import weakref

import numpy as np

from tests.emulator import build

_WORD = ctypes.c_int64
_one_at_a_time = threading.RLock()


class KernelFault(AssertionError):
    """What would be a crash, a race or garbage on a GPU."""


class Traffic(ctypes.Structure):
    _fields_ = [
        (name, _WORD)
        for name in (
            *("sectors_read", "sectors_read_needed", "sectors_written", "sectors_written_needed"),
            *("shared_cycles", "shared_cycles_needed", "wide_bytes", "global_bytes"),
        )
    ]

    @property
    def sector_ratio(self):
        """The 32-byte sectors that requests touched, over the fewest that hold as many bytes."""
        return (self.sectors_read + self.sectors_written) / (self.sectors_read_needed + self.sectors_written_needed)

    @property
    def bank_conflicts(self):
        return self.shared_cycles - self.shared_cycles_needed

    @property
    def wide_share(self):
        """The part of global memory's bytes that moved 16 at a time."""
        return self.wide_bytes / self.global_bytes


class _Launch(ctypes.Structure):
    _fields_ = [
        ("kernel", ctypes.c_void_p),
        ("arguments", ctypes.c_void_p),
        ("grid", _WORD * 3),
        ("block", _WORD * 3),
        *((name, _WORD) for name in ("image_start", "static_start", "static_end", "dynamic_size")),
        *((name, _WORD) for name in ("regions", "region_count", "backwards", "counting")),
        ("traffic", Traffic),
        ("error", ctypes.c_char * 512),
    ]


Stream = collections.namedtuple("Stream", "ptr device")


class _Allocation:
    def __init__(self, size, device):
        self._bytes = np.full(size + 512, 0xFF, np.uint8)
        self.start = self._bytes.ctypes.data + -self._bytes.ctypes.data % 256
        self.written = np.zeros(size, np.uint8)
        self.device = device


class Pool:
    """Counts the requests that a caching allocator would pass on to the driver: those that no free block can hold."""

    def __init__(self):
        self.misses, self.lent_bytes, self._free = 0, 0, []

    def lend(self, size, owner):
        size += -size % 512
        with _one_at_a_time:
            position = bisect.bisect_left(self._free, size)
            self.misses += position == len(self._free)
            self.lent_bytes += size
            size = self._free.pop(position) if position < len(self._free) else size
        weakref.finalize(owner, bisect.insort, self._free, size)


class _Function:
    def __init__(self, program, device):
        self.name, self.device, self.library = program.name, device, build.kernel(program)
        facts = (_WORD * 256)()
        count = self.library.describe(facts)
        self.address = ctypes.cast(self.library.run, ctypes.c_void_p).value
        self.shared = facts[0], facts[1]
        self.parameters = [(chr(facts[2 + 2 * i]), facts[3 + 2 * i]) for i in range(count)]


def _as_declared(slot):
    """The kind and size of a parameter, as Python packs it."""
    return {"f": "f", "V": "s"}.get(slot.layout.kind, "i"), slot.layout.itemsize


class EmulatedDriver:
    """Has the methods of xkern's `Driver`. Its attributes are for tests to set and read."""

    def __init__(self, device_count=1):
        self.device_count = device_count
        self.backwards = False  # the order of blocks and threads
        self.traffic = None  # a Traffic, to count into it
        self.dry_run = False  # only notes what is launched
        self.capturing = False
        self.launched = []  # the Program of each launch
        self.stream_handle = 0  # of the current stream
        self.transfers = self.uploads = 0  # copies that wait, and those that do not
        self.waits = 0  # apart from those of transfers
        self.pool, self.pinned_pool = Pool(), Pool()
        self.entered = set()  # the devices on which a real driver would have made a context
        self._thread = threading.local()
        self._starts, self._allocations = [], weakref.WeakValueDictionary()

    def current_device(self):
        return getattr(self._thread, "device", 0)

    def enter_device(self, device):
        assert 0 <= device < self.device_count
        before, self._thread.device = self.current_device(), device
        self.entered.add(device)
        return before

    def restore_context(self, context, device):
        self._thread.device = context

    def describe(self, device):
        return "emulated on the host"

    def stream(self, pointer):
        return Stream(self.stream_handle, self.current_device())

    def is_capturing(self, stream):
        return self.capturing

    def allocate_pinned(self, size):
        if self.capturing:
            raise KernelFault("pinned memory is allocated during a graph capture")
        memory = np.empty(size, np.uint8)
        self.pinned_pool.lend(size, memory)
        return memory.ctypes.data, memory

    def upload(self, target, origin, size, stream):
        self.uploads += 1
        self._written(target, target + size)[:] = 1
        ctypes.memmove(target, origin, size)

    def mark(self, stream):
        return types.SimpleNamespace(done=True)

    def wait_for(self, stream):
        self.waits += 1

    def wait_for_device(self):
        self.waits += 1

    def allocate(self, size, stream):
        allocation = _Allocation(size, self.current_device())
        self.pool.lend(size, allocation)
        with _one_at_a_time:
            if len(self._starts) > 4 * len(self._allocations) + 64:
                self._starts = sorted(self._allocations)
            bisect.insort(self._starts, allocation.start)
            self._allocations[allocation.start] = allocation
        return allocation.start, allocation

    def _written(self, start, end):
        """The flags of these bytes, which must lie in one live allocation of the current device."""
        with _one_at_a_time:
            earlier = (self._starts[i] for i in reversed(range(bisect.bisect_right(self._starts, start))))
            found = next(filter(None, map(self._allocations.get, earlier)), None)
        if found is None or end > found.start + found.written.size or found.device != self.current_device():
            raise KernelFault(f"{start:#x} to {end:#x} is not memory of cuda:{self.current_device()}")
        return found.written[start - found.start : end - found.start]

    def transfer(self, target, origin, size, to_device, stream):
        if self.capturing:
            raise KernelFault("a transfer during a graph capture")
        self.transfers += 1
        if to_device:
            self._written(target, target + size)[:] = 1
        elif not self.dry_run and not (written := self._written(origin, origin + size)).all():
            raise KernelFault(f"unwritten output: {size - written.sum()} of {size} bytes, from byte {written.argmin()}")
        ctypes.memmove(target, origin, size)

    def load(self, program):
        return program, self.current_device()

    def launch(self, function, grid, block, arguments, shared, stream, memory):
        program, device = function
        if not device == stream[1] == self.current_device():
            raise KernelFault("the kernel, the stream and the current device differ")
        self.launched.append(program)
        if self.dry_run:
            return
        with _one_at_a_time:
            self._run(program, _Function(program, device), grid, block, arguments, shared, memory)

    def _run(self, program, function, grid, block, arguments, shared, memory):
        given = [*map(_as_declared, program.parameters)]
        if given != function.parameters or sum(size for _, size in given) > 4000:
            raise KernelFault(f"mismatched arguments: {function.name} takes {function.parameters}, got {given}")
        if function.shared[1] - function.shared[0] + shared > (48 << 10) + 64:
            raise KernelFault(f"{function.name} needs more than 48 KB of shared memory")
        regions = np.array(
            [
                (start, end, writable, self._written(start, end).ctypes.data)
                for start, end, writable in memory
                if end > start
            ],
            np.int64,
        )
        launch = _Launch(function.address, arguments, grid, block, function.address, *function.shared, shared)
        launch.regions, launch.region_count, launch.backwards = regions.ctypes.data, len(regions), self.backwards
        if self.traffic is not None:
            launch.counting, launch.traffic = True, self.traffic
        build.runtime().emulator_launch(ctypes.byref(launch))
        if launch.error:
            raise KernelFault(f"{function.name}: {launch.error.decode()}")
        if self.traffic is not None:
            ctypes.pointer(self.traffic)[0] = launch.traffic
