"""Builds the emulator's runtime, and kernels for it, with g++. The results share xkern's disk cache."""

import ctypes
import functools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from xkern.core import cache

_HERE = Path(__file__).parent
_COMMON = ("-std=c++17", "-fPIC", "-ffp-contract=off", "-fno-strict-aliasing", "-fno-gnu-unique", "-pipe")
_KERNEL = (
    "-O0",
    "-fsanitize=thread,bounds,signed-integer-overflow,float-cast-overflow,integer-divide-by-zero,shift-exponent",
    "--param=tsan-instrument-func-entry-exit=0",
    "-fno-exceptions",
    "-fno-stack-protector",
    "-fno-threadsafe-statics",
    "-Wno-unknown-pragmas",
    "-Werror=return-type",
)


NEEDS = "the CUDA emulator needs Linux and g++"


class NoCompiler(RuntimeError):
    pass


def is_available():
    return sys.platform == "linux" and shutil.which("g++") is not None


def _run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stderr[:4000]}")


@functools.cache
def _compiler_version():
    if not is_available():
        raise NoCompiler(NEEDS)
    return subprocess.run(["g++", "-v"], capture_output=True, text=True, check=True).stderr


def _library(label, source, depends_on, compile_flags, link_flags, mode=ctypes.RTLD_LOCAL):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"{label}.so")

        def build():
            path.with_suffix(".cpp").write_text(source, encoding="utf-8")
            _run("g++", *_COMMON, *compile_flags, f"-I{_HERE}", "-c", path.with_suffix(".cpp"), "-o", f"{path}.o")
            _run("g++", "-shared", "-Wl,-Bsymbolic", *link_flags, f"{path}.o", "-o", path)
            return path.read_bytes()

        recipe = repr((_compiler_version(), _COMMON, compile_flags, link_flags, source, depends_on))
        path.write_bytes(cache.fetch(f"emulator.{label}", recipe, build))
        return ctypes.CDLL(path, mode | os.RTLD_NOW)


@functools.cache
def runtime():
    headers = [(_HERE / name).read_text() for name in ("fibers.h", "traffic.h")]
    return _library("runtime", (_HERE / "runtime.cpp").read_text(), headers, ("-O2",), (), ctypes.RTLD_GLOBAL)


def _layout_checks(slots):
    """Has the compiler confirm where Python puts each field of a struct."""
    for slot in slots:
        for member in slot.members if slot.is_struct else ():
            claim = f"__builtin_offsetof({slot.spelling}, {member.name}) == {slot.offset_of(member)}"
            yield f'static_assert({claim}, "mismatched arguments");'
        yield from _layout_checks(slot.members)


@functools.cache
def kernel(program):
    runtime()
    parts = '#line 1 "shim.h"', (_HERE / "shim.h").read_text(), program.source, *_layout_checks(program.parameters)
    return _library(program.name, "\n".join([*parts, f"EXPORT_KERNEL({program.name})\n"]), (), _KERNEL, ("-nostdlib",))
