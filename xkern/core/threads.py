"""How many threads the CPU kernels may use."""

import os

from xkern.core.options import integer

_chosen: int | None = None


def _default() -> int:
    text = os.environ.get("XKERN_NUM_THREADS", "").strip()
    if text:
        if not text.isdecimal() or int(text) < 1:
            raise ValueError(f"XKERN_NUM_THREADS must be a whole number of at least 1, got {text!r}")
        return int(text)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def get_num_threads() -> int:
    """The most threads that a call uses: by default XKERN_NUM_THREADS, or else the CPUs this process may use."""
    global _chosen
    if _chosen is None:
        _chosen = _default()
    return _chosen


def set_num_threads(n: int) -> None:
    """Sets the most threads that a call uses, for the whole process. Results do not depend on it."""
    global _chosen
    _chosen = integer("set_num_threads: n", n, least=1)
