"""The disk cache, alone and shared between processes."""

import os
import signal
import time

import pytest

from tests.support.platforms import posix_only
from tests.support.process import LIMIT_SECONDS, python, start_python
from xkern.core import cache, lru

pytestmark = pytest.mark.more

ADD_ONE = "import numpy as np, xkern as xk; assert (xk.binary.add(np.zeros(1 << 20, 'f4'), 1) == 1).all()\n"

# Prints the name of each kernel that this process compiles, and then whether it needed numba.
_COUNTING = """
import sys
from xkern.core import cache
write = cache._write
cache._write = lambda path, entry: (print(path.name), write(path, entry))
{}
print("numba" in sys.modules)
"""

_BUILDING = """
import time
from xkern.core import cache
cache.fetch("cpu.slow", "recipe", lambda: (print("building", flush=True), time.sleep(600)))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XKERN_CACHE_DIR", str(tmp_path))
    return tmp_path


@pytest.fixture
def builder(folder):
    """Another process, in the middle of building an entry."""
    with start_python(_BUILDING) as process:
        assert process.stdout.readline() == "building\n"
        yield process
        process.kill()


def test_processes_compile_each_kernel_once_between_them(folder):
    def script(modes):
        checks = (f"assert xk.binary.{mode}(np.int32([7] * 99), 2)[98] == {value}\n" for mode, value in modes)
        return _COUNTING.format(ADD_ONE + "".join(checks))

    modes = [("sub", 5), ("mul", 14), ("shl", 28), ("mod", 1)]
    racers = [start_python(script(modes[i:] + modes[:i])) for i in range(3)]
    printed = [racer.communicate(timeout=LIMIT_SECONDS)[0].split() for racer in racers]
    assert [racer.returncode for racer in racers] == [0] * 3
    assert sorted(name for names in printed for name in names[:-1]) == sorted(os.listdir(folder))
    assert python(script(modes)) == "False"


def test_only_what_is_called_is_compiled(folder):
    python(ADD_ONE)
    assert {name.split(".")[1] for name in os.listdir(folder)} == {"elemwise", "runtime"}


def test_a_killed_builder_blocks_nobody(folder, builder):
    script = """
import time
from xkern.core import cache
cache.PATIENCE_SECONDS, sleep = float("inf"), time.sleep
time.sleep = lambda _: (print("waiting", flush=True), setattr(time, "sleep", sleep))
print(cache.fetch("cpu.slow", "recipe", lambda: b"mine").decode())
"""
    with start_python(script) as waiter:
        try:
            assert waiter.stdout.readline() == "waiting\n"
            builder.kill()
            assert waiter.communicate(timeout=LIMIT_SECONDS)[0] == "mine\n"
        finally:
            waiter.kill()
    assert len(os.listdir(folder)) == 1


@posix_only
def test_a_stopped_builder_is_waited_for_only_so_long(builder):
    builder.send_signal(signal.SIGSTOP)
    script = "from xkern.core import cache; cache.PATIENCE_SECONDS = 0.1\n"
    assert python(script + "print(cache.fetch('cpu.slow', 'recipe', lambda: b'mine'))") == "b'mine'"


def test_waiting_for_a_builder_can_be_interrupted(builder):
    script = """
import signal, time
from xkern.core import cache
signal.signal(signal.SIGINT, signal.default_int_handler)
cache.PATIENCE_SECONDS, time.sleep = float("inf"), lambda _: signal.raise_signal(signal.SIGINT)
try:
    cache.fetch("cpu.slow", "recipe", None)
except KeyboardInterrupt:
    print("interrupted")
"""
    assert python(script) == "interrupted"


def test_a_damaged_entry_is_rebuilt(folder):
    assert cache.fetch("label", "recipe", lambda: b"first") == cache.fetch("label", "recipe", None) == b"first"
    (entry,) = folder.iterdir()
    for damaged in (entry.read_bytes()[:-1], b"", entry.read_bytes()[:-1] + b"!"):
        entry.write_bytes(damaged)
        assert cache.fetch("label", "recipe", lambda: b"again") == b"again"
    assert cache.fetch("label", "another recipe", lambda: b"other") == b"other"


def test_a_failed_build_leaves_nothing(folder):
    with pytest.raises(ZeroDivisionError):
        cache.fetch("cpu.failing", "recipe", lambda: 1 / 0)
    assert not os.listdir(folder)


def test_the_folder_has_a_limit_and_only_entries_are_removed(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 1 << 20)
    monkeypatch.setattr(cache, "_bytes_until_check", 0)
    (foreign := folder / f"data-{'0' * 32}.npy").write_bytes(bytes(2 << 20))
    start = time.time() - 1000
    os.utime(foreign, (start, start))
    for number in range(100):
        cache.fetch(f"cpu.k{number}", "recipe", lambda: bytes(30_000))
        for label in (f"cpu.k{number}", "cpu.k0"):  # the first is used all along
            os.utime(next(folder.glob(f"{label}-*")), (start + number, start))
        assert sum(path.stat().st_size for path in folder.glob("cpu.*")) <= 1 << 20
    kept = {path.name.partition("-")[0] for path in folder.iterdir()}
    assert {"data", "cpu.k0", "cpu.k99", "cpu.k80"} <= kept and "cpu.k1" not in kept


@pytest.mark.parametrize(("variable", "below"), [("XKERN_CACHE_DIR", "k"), ("NUMBA_CACHE_DIR", "k/xkern")])
def test_a_tilde_is_the_home_folder(variable, below, tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("XKERN_CACHE_DIR", raising=False)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(home))
    monkeypatch.setenv(variable, "~/k")
    cache.fetch("label", "recipe", lambda: b"content")
    assert os.listdir(tmp_path) == ["home"] and len(os.listdir(home / below)) == 1


def test_no_writable_cache(tmp_path):
    (blocker := tmp_path / "file").touch()  # not even root can make a folder below a file
    python(ADD_ONE, HOME=blocker, XDG_CACHE_HOME=blocker, XKERN_CACHE_DIR=None, NUMBA_CACHE_DIR=None)


def test_a_clone_runs_without_platformdirs():
    script = "import sys; sys.modules['platformdirs'] = None\n" + ADD_ONE
    for folder in (cache.directory(), None):
        python(script, XKERN_CACHE_DIR=folder, NUMBA_CACHE_DIR=None)


def test_another_interpreter_has_its_own_entries():
    script = "import sys, numpy; {}; from xkern.cpu.jit import fingerprint; print(fingerprint.FINGERPRINT)"
    changes = [
        "pass",
        "sys.implementation.cache_tag += 'x'",
        "numpy.__version__ += '1'",
        # The header of a free-threaded Python's objects is larger.
        "from xkern.cpu.jit import fingerprint as f; f.object = tuple; f.FINGERPRINT = f._fingerprint()",
    ]
    assert len({python(script.format(each)) for each in changes}) == len(changes)


def test_after_warming_other_sizes_need_no_compiler(folder):
    """Only the first step is taken, which is for grey uint8 images."""
    script = """
import itertools, sys
from xkern import __main__ as command, _warm
steps = _warm.steps
_warm.steps = lambda device: itertools.islice(steps(device), 1)
sys.exit(command.main(["warm"]))
"""
    progress = python(script, XKERN_NUM_THREADS=1, CUDA_VISIBLE_DEVICES="").splitlines()
    assert str(folder) in progress[0] and "1/1" in progress[1]
    calls = "import numpy as np, xkern as xk\n"
    calls += "for size in (100, 333, 1500): xk.resample(np.ones((700, 500), 'uint8'), (size, size))"
    assert python(_COUNTING.format(calls), XKERN_NUM_THREADS=2) == "False"


@pytest.mark.parametrize("name", ["", "file/below"])
def test_warming_needs_a_cache(name, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(AssertionError, match="(?s)status 1.*cannot be filled"):
        python("-m", "xkern", "warm", XKERN_CACHE_DIR=name and tmp_path / name)


def test_a_cache_in_memory_has_a_limit_in_bytes():
    made = []
    zeros = lru.cached(1 << 20, len)(lambda size: made.append(size) or bytes(size))
    sizes = [400_000, 400_001, 400_000, 400_002, 400_000, 400_001, 2 << 20, 2 << 20, 400_001]
    assert [len(zeros(size)) for size in sizes] == sizes
    assert made == [400_000, 400_001, 400_002, 400_001, 2 << 20, 2 << 20]


def test_a_variant_is_named_only_by_what_lasts():
    from xkern.cpu.jit.fingerprint import lasting_name

    assert all(lasting_name((1, (each,))) is None for each in (lambda: 0, python, object(), lru.cached(0, len)))
    names = [lasting_name(each) for each in ((1, 2), ((1,), 2), (1, "2"), (1, 2.0), (cache.directory,), (lru.cached,))]
    assert len(set(names)) == 6 and all("0x" not in name for name in names)


def test_a_second_process_finds_every_kernel_of_the_first():
    script = _COUNTING.format("from tests.support import digests; digests.main()")
    if cache.directory():
        python(script)
        assert python(script).endswith("False")
