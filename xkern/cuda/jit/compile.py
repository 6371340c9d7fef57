"""Compiles a program with NVRTC, which needs no GPU. CuPy's own compiler would flush subnormal numbers to zero."""

import contextlib
import locale
from collections.abc import Iterator
from typing import Any

from xkern.core import cache
from xkern.core.errors import DeviceError
from xkern.cuda.jit.program import Program

INSTALL = "install xkern with its cuda12 or cuda13 extra, whichever CUDA version `nvidia-smi` shows"
OLDEST_NVRTC = (12, 1)
OLDEST_CAPABILITY = 70  # for __grid_constant__
OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")


def nvrtc() -> Any:
    try:
        from cupy.cuda import nvrtc

        version = nvrtc.getVersion()
    except (ImportError, RuntimeError, OSError) as error:
        raise DeviceError(f"NVRTC, which compiles the CUDA kernels, cannot be loaded; {INSTALL} ({error})") from error
    if version < OLDEST_NVRTC:
        raise DeviceError("NVRTC {}.{} is too old: xkern needs {}.{}; {}".format(*version, *OLDEST_NVRTC, INSTALL))
    return nvrtc


@contextlib.contextmanager
def compiled(program: Program, architecture: str, *extra_options: str) -> Iterator[int]:
    """NVRTC's handle of the compiled program."""
    compiler, settings = nvrtc(), locale.setlocale(locale.LC_ALL)
    handle = compiler.createProgram(program.source, f"{program.name}.cu", (), ())
    try:
        try:
            compiler.compileProgram(handle, (*OPTIONS, f"-arch={architecture}", *extra_options))
        except compiler.NVRTCError:
            raise DeviceError(f"NVRTC could not compile {program.name}:\n{compiler.getProgramLog(handle)}") from None
        yield handle
    finally:
        compiler.destroyProgram(handle)
        locale.setlocale(locale.LC_ALL, settings)  # NVRTC 12.1 leaves "C", and Python then opens files as ASCII


def architecture_for(capability: int) -> str:
    """Machine code where NVRTC knows the GPU. For a newer one it makes PTX, which the driver translates."""
    if capability < OLDEST_CAPABILITY:
        raise DeviceError(
            f"this GPU's compute capability, {capability / 10}, is too old: xkern needs {OLDEST_CAPABILITY / 10}; "
            "use device='cpu'"
        )
    known = [each for each in nvrtc().getSupportedArchs() if each <= capability]
    if not known:
        raise DeviceError(
            f"this GPU's compute capability, {capability / 10}, is too old for NVRTC {nvrtc().getVersion()[0]}; "
            "install xkern with its cuda12 extra instead"
        )
    return f"sm_{capability}" if capability in known else f"compute_{max(known)}"


def image(program: Program, capability: int) -> bytes:
    """What the driver loads on a GPU of this compute capability, such as 90."""
    architecture = architecture_for(capability)

    def build() -> bytes:
        with compiled(program, architecture) as handle:
            # CuPy takes both for C strings and drops their last byte, a zero.
            return bytes((nvrtc().getCUBIN if architecture.startswith("sm") else nvrtc().getPTX)(handle)) + b"\0"

    recipe = repr((nvrtc().getVersion(), OPTIONS, architecture, program.source))
    return cache.fetch(f"cuda.{program.name}", recipe, build)
