"""A pytest plugin that puts xkern's functions in place of SciPy's, and records how each case that calls one ends."""

import functools
import json
from pathlib import Path

import pytest
import scipy.ndimage
from scipy._lib._array_api import xp_capabilities_table

from xkern.compat import ndimage

outcomes = {}  # by case: None if it passed, or else why not
calls = []


def pytest_addoption(parser):
    parser.addoption("--outcomes", type=Path, required=True)


def _counted(function):
    @functools.wraps(function)
    def counting(*arguments, **keywords):
        calls.append(function)
        return function(*arguments, **keywords)

    return counting


def pytest_configure():
    for name in ndimage.__all__:
        ours = _counted(getattr(ndimage, name))
        xp_capabilities_table[ours] = xp_capabilities_table[getattr(scipy.ndimage, name)]  # their marks look it up
        setattr(scipy.ndimage, name, ours)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if calls:
        outcomes[item.nodeid.partition("::")[2]] = None if report.passed else call.excinfo.exconly()[:300]
        calls.clear()
    return report


def pytest_sessionfinish(session):
    session.config.getoption("outcomes").write_text(json.dumps(outcomes), "utf-8")
