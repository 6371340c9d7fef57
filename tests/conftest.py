import contextlib
import functools
import os
import zlib

import numpy as np
import pytest

import xkern as xk
from tests.emulator import emulated_cuda
from tests.emulator.build import NoCompiler
from tests.support.launches import forget_calls
from xkern.cuda.runtime import launch, tuning
from xkern.ops import binding, prepared


@functools.cache
def has_gpu():
    return len(xk.devices()) > 1


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run only the tests that use a GPU, and fail without one")
    parser.addoption("--emulate", action="store_true", help="let --gpu make do with the emulator")
    parser.addoption("--thin", action="store_true", help="skip what needs a missing dependency, even under CI")


def _failing_under_ci(report, config):
    """A test that is skipped for want of a dependency would let a broken installation pass."""
    if report.skipped and os.environ.get("CI") and not config.getoption("thin") and isinstance(report.longrepr, tuple):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if reason.startswith("could not import"):
            report.outcome, report.longrepr = "failed", f"under CI, every test dependency is needed: {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _failing_under_ci((yield), collector.config)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _failing_under_ci((yield), item.config)


def pytest_report_header():
    return f"CUDA tests run {'on ' + xk.devices()[1] if has_gpu() else 'in the emulator: there is no GPU'}"


def _uses_cuda(item):
    parameters = getattr(item, "callspec", None)
    return "cuda" in item.fixturenames or (parameters is not None and parameters.params.get("device") == "cuda")


def pytest_collection_modifyitems(config, items):
    if config.getoption("gpu"):
        if not has_gpu() and not config.getoption("emulate"):
            raise pytest.UsageError("--gpu needs a GPU; `python -m xkern` says why none is usable")
        items[:] = [item for item in items if _uses_cuda(item) or item.get_closest_marker("hardware")]
    for item in items:
        if item.get_closest_marker("hardware") and not has_gpu():
            item.add_marker(pytest.mark.skip(reason="needs a real GPU"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except NoCompiler as missing:
        pytest.skip(f"could not import the emulator: {missing}")


@pytest.fixture(autouse=True)
def _nothing_prepared_by_other_tests(monkeypatch):
    """They may have changed the constants by which launches are chosen. Every call is recalled, to try its key."""
    monkeypatch.setattr(binding, "_comes_again", lambda key: True)
    forget_calls()


@pytest.fixture
def rng():
    return np.random.default_rng(20240607)


@pytest.fixture
def cuda(request):
    """The name of a GPU: a real one if there is one. Half of the tests run the emulator's threads backwards."""
    if has_gpu():
        yield "cuda"
    else:
        pytest.importorskip("cupy")
        with emulated_cuda(backwards=zlib.crc32(request.node.nodeid.encode()) % 2):
            yield "cuda"


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return request.getfixturevalue("cuda") if request.param == "cuda" else "cpu"


@pytest.fixture
def tune():
    """`tune(name, value)` changes an entry of the CUDA kernels' table of constants, for this test."""
    with contextlib.ExitStack() as stack:
        yield lambda name, value: stack.enter_context(tuning.trying(name, value))


@pytest.fixture
def wide_indices(monkeypatch):
    """Makes CUDA kernels use 64-bit indices, however small the arrays."""
    monkeypatch.setattr(launch, "INDEX32_LIMIT", 0)


@pytest.fixture
def only_directly(monkeypatch):
    """A context in which a call fails unless its compiled driver does all the planning."""

    @contextlib.contextmanager
    def context():
        with monkeypatch.context() as patch:
            patch.setattr(prepared, "launch", lambda *_: pytest.fail("the call was planned in Python"))
            yield

    return context
