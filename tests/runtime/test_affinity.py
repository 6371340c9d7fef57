"""A helper is woken on another processor than its waker's, and stays free to use any."""

import ctypes
import os
import sys
import textwrap
import threading

import pytest

from tests.support.process import python
from xkern.cpu import jit
from xkern.cpu.runtime import affinity

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs Linux and two processors"
)


def _steering():
    def steer(thread: int, processor: int) -> int:
        if processor < 0:
            return affinity.keep_away(thread)
        affinity.let_back(thread, processor)
        return 0

    return jit.source(steer)


@pytest.fixture
def sleeper():
    done = threading.Event()
    thread = threading.Thread(target=done.wait)
    thread.start()
    yield thread
    done.set()
    thread.join()


def test_a_sleeper_loses_the_wakers_processor_unless_it_has_no_other(sleeper):
    steer = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 3)(jit.Variants(jit.Routine, _steering)().address)
    allowed = os.sched_getaffinity(0)
    own, other = max(allowed), min(allowed)
    os.sched_setaffinity(0, {own})
    try:
        assert steer(sleeper.ident, -1) == own
        assert os.sched_getaffinity(sleeper.native_id) == allowed - {own}
        steer(sleeper.ident, own)
        assert os.sched_getaffinity(sleeper.native_id) == allowed
        for only in ({own}, {other}):
            os.sched_setaffinity(sleeper.native_id, only)
            assert steer(sleeper.ident, -1) == affinity.NO_PROCESSOR
            assert os.sched_getaffinity(sleeper.native_id) == only
    finally:
        os.sched_setaffinity(0, allowed)


def test_no_thread_stays_pinned():
    script = """
        import os, time
        import numpy as np
        import xkern as xk

        x = np.ones((600, 600), np.float32)
        xk.set_num_threads(1)
        xk.resample(x, (700, 700))
        others = set(os.listdir("/proc/self/task"))
        xk.set_num_threads(3)
        for _ in range(6):
            time.sleep(0.01)  # the helpers fall asleep
            xk.resample(x, (700, 700))
        helpers = set(os.listdir("/proc/self/task")) - others
        print(len(helpers), all(os.sched_getaffinity(int(each)) == os.sched_getaffinity(0) for each in helpers))
    """
    assert python(textwrap.dedent(script)).split() == ["2", "True"]
