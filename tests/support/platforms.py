"""Marks for the tests that assume something of the system."""

import os
import sys

import pytest

from tests.emulator import build

posix_only = pytest.mark.skipif(os.name != "posix", reason="it uses POSIX's forks, signals or mappings")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it uses Linux's own files or calls")
needs_emulator = pytest.mark.skipif(not build.is_available(), reason=build.NEEDS)
