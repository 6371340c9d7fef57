"""Identifies everything that a compiled kernel depends on."""

import hashlib
import importlib.util
import inspect
import sys
import uuid
from pathlib import Path

import llvmlite
import ml_dtypes
import numpy as np

from xkern.cpu import machine


def _toolchain() -> str:
    # numba's version, read without importing it
    spec = importlib.util.find_spec("numba")
    assert spec is not None and spec.origin is not None
    numba = hashlib.sha256(Path(spec.origin).with_name("_version.py").read_bytes()).hexdigest()
    processor = machine.TRIPLE, machine.NAME, machine.FEATURES, machine.VECTOR_BYTES
    # Kernels are read from this Python's bytecode, and the drivers' entry holds offsets into its objects and NumPy's.
    python = sys.implementation.cache_tag, sys.flags.optimize, object.__basicsize__
    libraries = numba, llvmlite.__version__, np.__version__, ml_dtypes.__version__
    return repr((python, libraries, processor, machine.CHECKS_BOUNDS))


def _fingerprint() -> str:
    """A hash of the interpreter, the toolchain, the processor and the whole package."""
    try:
        sources = [path.read_bytes() for path in sorted(Path(__file__).parents[2].rglob("*.py"))]
        if sources:
            return hashlib.sha256(b"\0".join([*sources, _toolchain().encode()])).hexdigest()
    except OSError:
        pass
    return uuid.uuid4().hex  # without the source, nothing says that a cached kernel is current


FINGERPRINT = _fingerprint()  # taken now, while the files are still those that were imported


def lasting_name(variant: object) -> str | None:
    """What a variant is called in every process. None if it holds an object that the fingerprint does not cover."""
    if isinstance(variant, tuple):
        names = list(map(lasting_name, variant))
        return None if None in names else f"{type(variant).__name__}{names}"
    if inspect.isfunction(variant):
        name = f"{variant.__module__}.{variant.__qualname__}"
        return name if name.startswith("xkern.") and "<" not in name else None  # not a lambda or a closure
    return None if " at 0x" in repr(variant) else repr(variant)
