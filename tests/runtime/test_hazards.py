"""What else goes on in a process: greenlets, forks, signals, and settings that were meant for others."""

import os
import platform

import pytest

from tests.support.platforms import linux_only
from tests.support.process import python
from xkern.core import threads

pytestmark = [pytest.mark.more, linux_only]

_ADD = """
import numpy as np, xkern as xk
def add():
    assert (xk.binary.add(np.ones((1000, 1000), "f4"), np.ones((1000, 1000), "f4")) == 2).all()
"""

# Runs `action` when a module is about to be imported.
_ON_IMPORT = """
import sys
def on_import(wanted, action):
    class Finder:
        def find_spec(self, name, *_):
            if name == wanted:
                sys.meta_path.remove(self)
                action()
    sys.meta_path.insert(0, Finder())
"""

_FORK = """
import os, signal, warnings
warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
def in_child(action):
    if not (child := os.fork()):
        signal.alarm(500)
        try:
            action()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
"""


@pytest.mark.parametrize("before", ["", _ADD], ids=["patched first", "imported first"])
def test_gevent(before):
    pytest.importorskip("gevent")
    script = before + "from gevent import monkey, spawn; monkey.patch_all()\n" + _ADD
    script += "import os; tasks = len(os.listdir('/proc/self/task'))\n"
    script += "add(); [each.get() for each in [spawn(add) for _ in range(4)]]\n"
    script += "print(len(os.listdir('/proc/self/task')) - tasks)"
    # With an empty cache numba imports SciPy, whose OpenBLAS would start threads too.
    assert python(script, XKERN_NUM_THREADS=3, OPENBLAS_NUM_THREADS=1) == "2"


@pytest.mark.parametrize("module", ["llvmlite.binding.ffi", "numba.core.types"])
def test_a_fork_while_another_thread_makes_the_first_call(module):
    """`logging` takes its lock at a fork, and the compiler needs that lock. It is imported after xkern here."""
    script = f"""
import logging, threading, time
busy = threading.Event()
on_import({module!r}, lambda: (busy.set(), time.sleep(0.5)))
(thread := threading.Thread(target=add)).start()
busy.wait()
in_child(add)
thread.join()
"""
    python(_ADD + _ON_IMPORT + _FORK + script, XKERN_CACHE_DIR="")


def test_no_call_imports_anything_that_a_fork_would_not_wait_for():
    script = """
import sys, numpy as np
from tests.support.samples import SAMPLES
from xkern.core.cache import compile_lock
import xkern as xk
calls = [make(np.random.default_rng(0)) for make in SAMPLES.values()]
class Finder:
    def find_spec(self, name, *_):
        if not compile_lock._depth:
            print(name)
sys.meta_path.insert(0, Finder())
for call, arrays in calls:
    call(*arrays)
    call(*(x.astype(">f4") for x in arrays))
xk.devices()
"""
    python(script)  # compiling imports much, and would hide the rest
    assert python(script) == ""


def test_interrupts_during_the_first_compilation_leave_it_working():
    script = """
import signal
def time_is_up(*_):
    raise TimeoutError
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGALRM, time_is_up)
on_import("llvmlite.binding.module", lambda: signal.raise_signal(signal.SIGALRM))
for module in ("numba.core.types.npytypes", "numba.core.cpu", "numba.np.linalg"):
    on_import(module, lambda: signal.raise_signal(signal.SIGINT))
caught = set()
for attempt in range(5):
    try:
        add()
    except (KeyboardInterrupt, TimeoutError) as error:
        caught.add(type(error).__name__)
add()
assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
print(*sorted(caught))
"""
    assert python(_ADD + _ON_IMPORT + script, XKERN_CACHE_DIR="") == "KeyboardInterrupt TimeoutError"


def test_a_native_signal_handler_stays_in_place():
    script = """
import faulthandler, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
faulthandler.register(signal.SIGINT, file=sys.stdout)
add()
signal.raise_signal(signal.SIGINT)
"""
    assert "most recent call first" in python(_ADD + script)


def test_numba_disable_jit_is_for_the_users_own_functions():
    script = """
import numba
from xkern.cpu.jit import Routine, Variants, source
def uses_what_numba_writes_in_python(a: int, b: int) -> int:
    return sum((a, b)) ** b
add()
import ctypes
routine = Variants(Routine, lambda: source(uses_what_numba_writes_in_python))()
assert ctypes.CFUNCTYPE(*[ctypes.c_int64] * 3)(routine.address)(1, 2) == 9
assert numba.njit(add) is add
"""
    python(_ADD + script, NUMBA_DISABLE_JIT=1, XKERN_CACHE_DIR="")


def test_large_results_are_reused_in_a_python_that_does_not_name_madvises_options():
    script = """
import mmap, sys
for name in [name for name in dir(mmap) if name.startswith("MADV_")]:
    delattr(mmap, name)
sys.unraisablehook = print
import numpy as np, xkern as xk
from xkern.core import recycling
xk.binary.add(np.broadcast_to(np.float32(0), (3000, 3000)), 1)
print(len(recycling._dropped))
"""
    assert python(script) == "1"


_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it names x86 processors")


@_x86
@pytest.mark.parametrize("features", [None, "+avx2"])
def test_an_unknown_processor_is_a_warning(features):
    script = "import warnings; warnings.showwarning = lambda message, *_: print(message)\n" + _ADD + "add()"
    printed = python(script, NUMBA_CPU_NAME="zen3", NUMBA_CPU_FEATURES=features, XKERN_CACHE_DIR="")
    assert "NUMBA_CPU_NAME='zen3' is unknown" in printed


@_x86
@pytest.mark.parametrize(
    ("name", "features", "expected"),
    [
        ("znver3", None, {"ssse3", "sse4a", "f16c", "avx2"}),
        ("nehalem", None, {"ssse3"}),
        ("x86-64-v4", "-avx512f", {"ssse3", "f16c", "avx2"}),
        ("generic", "+avx2", {"ssse3", "avx2"}),
        ("icelake-server", "", {"ssse3", "f16c", "avx2", "avx512bw"}),
    ],
)
def test_a_named_processor_has_those_of_its_features_that_this_one_has(name, features, expected):
    with open("/proc/cpuinfo") as description:
        here = set(description.read().split())
    script = "from xkern.cpu import machine; print(*filter(machine.has, 'ssse3 sse4a f16c avx2 avx512bw'.split()))"
    assert set(python(script, NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=features).split()) == expected & here


def test_malformed_features_are_refused():
    with pytest.raises(AssertionError, match="ValueError: .*NUMBA_CPU_FEATURES must be"):
        python(_ADD + "add()", NUMBA_CPU_FEATURES="avx2")


def test_a_forked_child_counts_its_own_cpus_unless_a_number_was_set():
    script = """
def pinned(threads):
    os.sched_getaffinity = lambda _: {0}
    assert xk.get_num_threads() == threads
    add()
    assert len(os.listdir("/proc/self/task")) == threads
os.sched_getaffinity = lambda _: range(4)
from xkern.core import threads
threads._cpu_quotas = list
assert xk.get_num_threads() == 4
add()
in_child(lambda: pinned(1))
xk.set_num_threads(3)
in_child(lambda: pinned(3))
"""
    python(_ADD + _FORK + script, XKERN_NUM_THREADS=None)


@pytest.mark.parametrize(
    ("memberships", "files", "expected"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("0::/pod/app", {"pod/cpu.max": "20000 100000", "pod/app/cpu.max": "400000 100000"}, 1),
        ("0::/a:b", {"a:b/cpu.max": "400000 100000", "other/cpu.max": "100000 100000"}, 4),
        (
            "3:cpuset:/\n2:cpu,cpuacct:/docker/id",
            {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "50000"},
            4,
        ),
        ("1:cpu:/\n0::/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
        ("0::/", {"cpu.max": "100 0"}, 64),
        ("nonsense", {}, 64),
        (None, {}, 64),
    ],
)
def test_a_cgroups_quota_limits_the_threads(memberships, files, expected, tmp_path, monkeypatch):
    for name, content in (files | ({"memberships": memberships} if memberships else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    monkeypatch.setattr(threads, "_MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(threads, "_CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.delenv("XKERN_NUM_THREADS", raising=False)
    assert threads._default.__wrapped__() == expected
