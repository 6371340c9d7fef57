"""How a call is timed on each device, and how fast that device can copy and multiply."""

import functools
import itertools
import statistics
import time
import tracemalloc
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import xkern as xk
from benchmarks import peers
from benchmarks.case import Run
from xkern.cpu.runtime import scratch

_QUEUED_CALLS = 8
_BALLAST_BYTES = 512 << 20  # copying this takes any GPU longer than a call takes the host


def elapsed(run: Run) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


class CpuClock:
    def __init__(self, round_seconds: float = 0.04) -> None:
        self.round_seconds = round_seconds

    def copies(self, traffic: int) -> int:
        return 1

    def seconds(self, runs: Sequence[Run]) -> float:
        """One round: the median of the calls that fill it, after a call that wakes the contender's threads."""
        time.sleep(0.03)  # lets the last contender's threads stop spinning
        first = elapsed(runs[0])
        if first > 0.1:
            return first
        return statistics.median(elapsed(runs[0]) for _ in range(min(200, max(3, int(self.round_seconds / first)))))

    def copiers(self, traffic: int) -> list[list[Run]]:
        """Threaded copies that move this many bytes. The quickest is the floor."""
        origin, target = np.ones(traffic // 2, np.uint8), np.ones(traffic // 2, np.uint8)
        parts = [np.array_split(each, xk.get_num_threads()) for each in (target, origin)]
        return [
            [lambda: list(self._workers.map(np.copyto, *parts))],
            [lambda: xk.reorder(origin, "W", "W", out=target)],
        ]

    @functools.cached_property
    def _workers(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(xk.get_num_threads())

    def sgemm_rate(self) -> float:
        square = np.ones((1536, 1536), np.float32)
        rate = 2 * len(square) ** 3 / self.seconds([lambda: square @ square])
        time.sleep(0.3)  # OpenBLAS spins for longer than the others
        return rate

    def extra_memory(self, run: Run) -> int:
        """The peak of what NumPy holds during a call, beyond what the call returns. All scratch comes from NumPy."""
        kept_before, scratch.caller.memory = scratch.caller.memory, np.empty(scratch.LEAST_BYTES, np.uint8)
        tracemalloc.start()
        result = run()
        scratch.caller.memory = kept_before
        kept, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        del result
        return peak - kept


class GpuClock:
    def __init__(self) -> None:
        import cupy

        self.cupy = cupy

    def copies(self, traffic: int) -> int:
        """How many sets of buffers to rotate through, so that none is still in the L2 cache."""
        return min(8, -(-2 * self.cupy.cuda.Device().attributes["L2CacheSize"] // traffic))

    def seconds(self, runs: Sequence[Run]) -> float:
        """CuPy and torch both use the default stream, so one pair of events times either."""
        calls = max(len(runs), min(40, int(0.02 / self._between_events(runs[:1]))))
        return self._between_events(list(itertools.islice(itertools.cycle(runs), calls))) / calls

    def device_seconds(self, run: Run) -> float:
        """Without the host's share: the calls queue up while the GPU is busy with some long copies."""
        ballast, times = self.cupy.empty((2, _BALLAST_BYTES), np.uint8), []
        for _ in range(3):
            for _ in range(_QUEUED_CALLS):
                ballast[0].data.copy_from_device_async(ballast[1].data, _BALLAST_BYTES)
            times.append(self._between_events([run] * _QUEUED_CALLS) / _QUEUED_CALLS)
        return statistics.median(times)

    def _between_events(self, runs: Sequence[Run]) -> float:
        start, stop = self.cupy.cuda.Event(), self.cupy.cuda.Event()
        start.record()
        for run in runs:
            run()
        stop.record()
        stop.synchronize()
        return self.cupy.cuda.get_elapsed_time(start, stop) / 1e3

    def copiers(self, traffic: int) -> list[list[Run]]:
        pairs = [[self.cupy.ones(traffic // 2, np.uint8) for _ in range(2)] for _ in range(self.copies(traffic))]
        return [[functools.partial(a.data.copy_from_device_async, b.data, a.nbytes) for a, b in pairs]]

    def sgemm_rate(self) -> float:
        square = peers.torch().ones((4096, 4096), device="cuda")
        return 2 * len(square) ** 3 / self.seconds([lambda: square @ square])

    def extra_memory(self, run: Run) -> int:
        pool = self.cupy.cuda.MemoryPool()
        with self.cupy.cuda.using_allocator(pool.malloc):
            result = run()
        extra = pool.total_bytes() - pool.used_bytes()
        self.cupy.cuda.Device().synchronize()
        del result
        return extra
