"""xkern as a guest in a process: imports, the cache, threads, forks and other processors."""

import ctypes
import multiprocessing
import os
import shutil
import subprocess
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import xkern as xk
from tests.support.data import threads
from tests.support.platforms import linux_only, needs_emulator, posix_only
from tests.support.process import python

pytestmark = pytest.mark.more

ADD_ONE = "import numpy as np, xkern as xk; assert (xk.binary.add(np.zeros(1 << 20, 'f4'), 1) == 1).all()\n"
LOADED = "import sys; print(*sorted({'numba', 'llvmlite', 'cupy', 'torch', 'dask'} & set(sys.modules)))"


def _adds_one(_=None):
    return all((xk.binary.add(np.zeros(1 << 20, "float32"), 1) == 1).all() for _ in range(20))


def test_import_loads_and_compiles_nothing(tmp_path):
    assert python("import xkern; " + LOADED, XKERN_CACHE_DIR=tmp_path) == ""
    assert not list(tmp_path.iterdir())


def test_editing_any_file_invalidates_the_kernels(tmp_path):
    shutil.copytree(Path(xk.__file__).parent, tmp_path / "xkern", copy_function=shutil.copyfile)
    script = "import xkern as xk; print(int(xk.binary.add([5.0], [3.0])[0]))"
    assert python(script, cwd=tmp_path) == "8"
    with open(tmp_path / "xkern" / "cpu" / "simd" / "__init__.py", "a") as package:
        package.write("from xkern.cpu.simd import lowering\nlowering._FLOAT_INSTRUCTIONS['add'] = 'fsub'\n")
    assert python(script, cwd=tmp_path) == "2"


@posix_only
def test_kernels_load_between_huge_mappings():
    """Single free pages, 3 GB apart, are all that the system has to offer first."""
    script = """
import mmap, numpy as np, xkern as xk
xk.binary.add(np.float32([1]), 2)
reserve = lambda size: mmap.mmap(-1, size, prot=0)
fillers = [reserve(4096) for _ in range(3000)]
walls = [(reserve(3 << 30), reserve(4096), [reserve(4096) for _ in range(600)]) for _ in range(12)]
for _, hole, _ in walls:
    hole.close()
print(*(xk.elemwise(mode, np.float32([1]), 1)[0].round(2) for mode in ("atan2", "log_sum_exp", "fuse_add_tanh")))
"""
    assert python(script) == "0.79 1.69 0.96"


@linux_only
def test_a_large_result_is_reused_only_when_every_view_of_it_is_gone():
    zeros = np.broadcast_to(np.float32(0), (3000, 3000))
    first = xk.binary.add(zeros, 1)
    address, corner = first.ctypes.data, memoryview(first.T[:2].view("int32").view("float32")[0])
    del first
    for number in (2, 2, 2, 2):
        assert xk.binary.add(zeros, number).ctypes.data != address
    assert corner[2999] == 1
    del corner
    results = [xk.binary.add(zeros, number) for number in (3, 4, 5)]
    assert address in [each.ctypes.data for each in results]
    assert all((each == number).all() and each.flags.writeable for number, each in enumerate(results, 3))


@linux_only
@pytest.mark.parametrize("forks", [False, True])
def test_a_dropped_result_is_marked_as_free_but_not_one_that_was_taken_again(forks):
    script = f"""
import os, re, time, warnings, numpy as np
from xkern.core import dtypes, recycling

def marked_megabytes():
    return int(re.search("LazyFree: *([0-9]+)", open("/proc/self/smaps_rollup").read())[1]) >> 10

def filled(megabytes):
    result = recycling.empty((megabytes << 20,), dtypes.uint8)
    result[:] = 1
    return result

filled(100)
held = filled(100)
warnings.simplefilter("ignore")
if {forks} and os.fork():
    os._exit(os.wait()[1])
filled(32)
deadline = time.monotonic() + 60
while marked_megabytes() <= 16 and time.monotonic() < deadline:
    time.sleep(0.02)
print(marked_megabytes())
"""
    assert 16 < int(python(script)) <= 32


@posix_only
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_workers_while_other_threads_are_busy():
    with threads(3):
        assert _adds_one()
        with ThreadPoolExecutor(4) as callers:
            busy = callers.map(_adds_one, range(8))
            with multiprocessing.get_context("fork").Pool(2) as workers:
                assert all(workers.map_async(_adds_one, range(4)).get(timeout=120))
            assert all(busy)


def test_helpers_do_take_part_and_the_gil_is_released():
    """Each task waits for the others and for this Python thread, so the job ends only if all run at once."""
    from xkern.cpu.runtime import launch

    meeting, met = threading.Barrier(4, timeout=60), []

    @ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)
    def task(first, last, scratch, arguments):
        met.append((first, last, threading.get_ident(), meeting.wait()))

    kernel = launch.Kernel(types.SimpleNamespace(address=ctypes.cast(task, ctypes.c_void_p).value), "qqq")
    with threads(3), ThreadPoolExecutor(1) as caller:
        for _ in range(3):
            met.clear()
            job = caller.submit(kernel.launch(3, 1e9).run, {}, None)
            meeting.wait()
            job.result()
            assert sorted(each[:2] for each in met) == [(0, 1), (1, 2), (2, 3)]
            assert len({each[2] for each in met}) == 3
            threading.Event().wait(0.05)  # the helpers fall asleep


def test_a_caller_that_has_fallen_asleep_is_woken_by_the_last_helper():
    from xkern.cpu.runtime import launch

    meeting, finished = threading.Barrier(3, timeout=60), []

    @ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)
    def task(first, last, scratch, arguments):
        meeting.wait()
        threading.Event().wait(0.03 * first)
        finished.append(first)

    kernel = launch.Kernel(types.SimpleNamespace(address=ctypes.cast(task, ctypes.c_void_p).value), "qqq")
    with threads(3), ThreadPoolExecutor(1) as caller:
        for count in (3, 6, 9):
            caller.submit(kernel.launch(3, 1e9).run, {}, None).result(timeout=60)
            assert len(finished) == count


@linux_only
@pytest.mark.parametrize("limit", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_dropped_results_give_way_under_a_limit(limit):
    script = f"""
import re, resource, numpy as np, xkern as xk
make = lambda megabytes: xk.binary.add(np.broadcast_to(np.float32(0), (megabytes, 1 << 18)), 1)
make(40)
field = "VmSize" if "{limit}" == "RLIMIT_AS" else "VmData"
used = int(re.search(field + r":\\s*([0-9]+)", open("/proc/self/status").read())[1]) << 10
resource.setrlimit(resource.{limit}, (used + (200 << 20), resource.RLIM_INFINITY))
print(*[int(make(megabytes)[-1, -1]) for megabytes in (100, 110, 120)], np.empty(190 << 20, "u1").size >> 20)
"""
    # glibc would map an arena for the thread that marks dropped results, either before `used` is read or after.
    assert python(script, MALLOC_ARENA_MAX=1) == "1 1 1 190"


def test_thread_settings():
    report = "import xkern as xk; print(xk.get_num_threads())"
    assert python(report, XKERN_NUM_THREADS=7) == "7"
    if hasattr(os, "sched_setaffinity"):
        pin = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); "
        assert python(pin + report, XKERN_NUM_THREADS=None) == "1"
    with pytest.raises(AssertionError, match="XKERN_NUM_THREADS must be"):
        python(report, XKERN_NUM_THREADS="many")
    python("import xkern as xk; xk.set_num_threads(10**30); assert xk.get_num_threads() == 10**30\n" + ADD_ONE)


def test_the_callers_flush_to_zero_is_neither_used_nor_changed():
    torch = pytest.importorskip("torch")
    tiny = np.full(1 << 18, 1e-20, "float32")
    expected = (tiny * tiny).view("int32")
    if not torch.set_flush_denormal(True):
        pytest.skip("this processor cannot flush")
    try:
        with threads(3):
            product = xk.binary.mul(tiny, tiny)
        assert not (tiny * tiny).view("int32").any()
    finally:
        torch.set_flush_denormal(False)
    assert expected.all() and np.array_equal(product.view("int32"), expected)


def test_other_libraries_settings_are_left_alone():
    pytest.importorskip("torch")
    script = """
import os, numba, numpy as np, torch
state = lambda: (dict(os.environ), dict(vars(numba.config)), torch.get_num_threads(), np.geterr())
before = state()
import xkern as xk
xk.set_num_threads(5)
assert xk.binary.add(np.ones(1 << 20), 1).all() and state() == before
assert numba.njit(lambda x: x[0] + 1)(np.ones(1)) == 2
"""
    python(script, XKERN_CACHE_DIR="")


def test_bounds_checking_catches_a_stray_load():
    script = """
import numpy as np, xkern as xk
from xkern.cpu.runtime import bound_driver
views, x = bound_driver._views, np.ones(99)
bound_driver._views = lambda given: views([x[:98] if each is x else each for each in given])
xk.binary.add(x, np.ones(99))
"""
    with pytest.raises(AssertionError, match="IndexError: a kernel reached"):
        python(script, NUMBA_BOUNDSCHECK=1)


def test_without_a_gpu_cuda_says_what_is_missing():
    script = """
import sys, xkern as xk
{}
assert xk.devices() == ["cpu"]
for call in (lambda: xk.binary.add([], [], device="cuda"), lambda: xk.to_device([1], "cuda:0")):
    try:
        call()
    except xk.DeviceError as error:
        print(error)
"""
    assert issubclass(xk.DeviceError, RuntimeError)
    assert python(script.format("sys.modules['cupy'] = None")).count("cuda12 or cuda13 extra") == 2
    pytest.importorskip("cupy")
    assert python(script.format(""), CUDA_VISIBLE_DEVICES="").count("driver") >= 2


_FAILING_DRIVER = """
from cupy.cuda import runtime
def count(): raise runtime.CUDARuntimeError({})
runtime.getDeviceCount, runtime.driverGetVersion = count, lambda: 11000
"""


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ("sys.modules['cupy._core'] = None", "cupy._core"),
        (_FAILING_DRIVER.format(35), "driver version is insufficient"),
        (_FAILING_DRIVER.format(999), "unknown error"),
        (
            "from cupy.cuda import *; runtime.getDeviceCount, nvrtc.getVersion = lambda: 1, lambda: (11, 8)",
            "11.8",
        ),
    ],
)
def test_a_broken_cuda_installation_is_not_taken_for_an_absent_one(damage, cause):
    pytest.importorskip("cupy")
    script = f"import sys, pytest, xkern, xkern.__main__ as command\n{damage}\n"
    script += f"pytest.raises(xkern.DeviceError, xkern.devices).match({cause!r}); command.main([])"
    assert cause in python(script).partition("cuda: not usable: ")[2]


def test_the_command_describes_the_installation():
    text = subprocess.run([sys.executable, "-m", "xkern"], capture_output=True, text=True, check=True).stdout
    assert f"xkern {xk.__version__}" in text and "threads" in text and "\ncuda:" in text


def test_the_check_command_passes_and_notices_a_difference(cuda, capsys, monkeypatch):
    from xkern import __main__ as command

    assert command.main(["check"]) == 0
    report = capsys.readouterr().out
    assert "cuda:0" in report and all(name in report for name in xk.__all__ if "backward" in name)
    monkeypatch.setattr(
        command, "samples", lambda: [("planted", lambda device: np.float32([0.0 if device == "cpu" else -0.0]))]
    )
    assert command.main(["check"]) == 1
    assert "1 of 1 DIFFER on cuda:0" in capsys.readouterr().out


@needs_emulator
def test_a_wheel_holds_everything_and_runs(tmp_path):
    root = Path(__file__).parents[2]
    shutil.copytree(root / "xkern", tmp_path / "xkern")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(root / name, tmp_path)
    build = "from setuptools import build_meta; print(build_meta.build_wheel('dist'))"
    wheel = tmp_path / "dist" / python(build, cwd=tmp_path).splitlines()[-1]
    site = tmp_path / "site"
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-index", "-t", site, wheel], check=True
    )

    def files(folder):
        return {path.relative_to(folder) for path in folder.rglob("*.*") if path.suffix != ".pyc"}

    assert files(site / "xkern") == files(root / "xkern")
    script = ADD_ONE + "from tests.emulator import emulated_cuda\n"
    script += "with emulated_cuda(): print(xk.binary.add([1], [2], device='cuda'), xk.__file__)"
    assert python(script, cwd=site, PYTHONPATH=os.fspath(root)) == f"[3] {site / 'xkern' / '__init__.py'}"
