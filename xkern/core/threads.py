"""How many threads the CPU kernels may use."""

import contextlib
import functools
import os
from collections.abc import Iterator
from pathlib import Path

from xkern.core.checks import integer
from xkern.core.integers import ceil_div

_MEMBERSHIPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")

MAX_THREADS = 256  # of one call

_chosen: int | None = None


def _cpu_quotas() -> Iterator[int]:
    """Yields, in whole CPUs, those of this process's cgroup and the ones above. A container's own is the top."""
    with contextlib.suppress(OSError, ValueError):
        for line in os.fsdecode(_MEMBERSHIPS.read_bytes()).splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers:
                root, files = _CGROUPS, ["cpu.max"]
            elif "cpu" in controllers.split(","):  # version 1
                root, files = _CGROUPS / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
            else:
                continue
            for group in (own := Path(name.lstrip("/")), *own.parents):
                with contextlib.suppress(OSError, ValueError):  # no quota is "max", or -1
                    quota, period = map(int, b" ".join((root / group / each).read_bytes() for each in files).split())
                    if quota > 0 and period > 0:
                        yield ceil_div(quota, period)


@functools.cache
def _default() -> int:
    text = os.environ.get("XKERN_NUM_THREADS", "").strip()
    if text:
        if not text.isdecimal() or int(text) < 1:
            raise ValueError(f"XKERN_NUM_THREADS must be a whole number of at least 1, got {text!r}")
        return int(text)
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cpus, *_cpu_quotas()])


if hasattr(os, "register_at_fork"):  # a worker may be given other CPUs before its first call
    os.register_at_fork(after_in_child=_default.cache_clear)


def get_num_threads() -> int:
    """Returns the most threads that a call uses: by default XKERN_NUM_THREADS, or else this process's CPUs."""
    return _chosen or _default()


def usable_threads() -> int:
    count = _chosen or _default()
    return count if count < MAX_THREADS else MAX_THREADS


def set_num_threads(n: int) -> None:
    """Sets the most threads that a call uses, for the whole process. Results do not depend on it."""
    global _chosen
    _chosen = integer("set_num_threads: n", n, least=1)
