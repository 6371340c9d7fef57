"""Identifies everything that a compiled kernel depends on, besides its variant."""

import functools
import hashlib
import importlib.util
import os
import re
import uuid
from pathlib import Path

import llvmlite

from xkern.cpu import machine

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(rb"^ *from (xkern[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


@functools.cache
def _read(path: Path) -> tuple[bytes, tuple[Path, ...]]:
    """The hash of a source file, and the files of the package that it imports."""
    source = path.read_bytes()
    imported = []
    for package, names in _IMPORT.findall(source):
        base = _ROOT.joinpath(*package.decode().split("."))
        if base.is_dir():
            imported += [base / f"{name.decode()}.py" for name in re.findall(rb"\w+", names)]
        else:
            imported.append(base.with_suffix(".py"))
    return hashlib.sha256(source).digest(), tuple(each for each in imported if each.exists())


@functools.cache
def _toolchain() -> str:
    # numba's version, read without importing it
    spec = importlib.util.find_spec("numba")
    assert spec is not None and spec.origin is not None
    numba = hashlib.sha256(Path(spec.origin).with_name("_version.py").read_bytes()).hexdigest()
    return repr((numba, llvmlite.__version__, machine.TRIPLE, machine.NAME, machine.FEATURES, machine.CHECKS_BOUNDS))


@functools.cache
def fingerprint(filename: str) -> str:
    """A hash of the toolchain, the processor, a source file and all of the package that it imports, however deeply."""
    try:
        reached = [Path(os.path.abspath(filename))]
        for path in reached:
            reached += [each for each in dict.fromkeys(_read(path)[1]) if each not in reached]
        return hashlib.sha256(b"".join(_read(path)[0] for path in reached) + _toolchain().encode()).hexdigest()
    except OSError:  # without the source, nothing says that a cached kernel is current
        return uuid.uuid4().hex
