"""Runs xkern's CUDA kernels on the host, behind the real launch code, and checks what they do.

Each shipped `.cu` text is built with g++. A KernelFault reports an access that is out of bounds or misaligned, a
missing barrier, a race in global memory, a read of unwritten memory, undefined arithmetic or mismatched arguments.
It cannot show streams, NVRTC's code generation or speed.
"""

import contextlib
import importlib.util

from tests.emulator.driver import EmulatedDriver, KernelFault, Traffic
from xkern.cuda.runtime import session
from xkern.ops.prepared import prepared_calls

__all__ = ["KernelFault", "Traffic", "count_traffic", "emulated_cuda"]


@contextlib.contextmanager
def emulated_cuda(device_count=1, *, backwards=False):
    """Inside, `device="cuda"` is the emulator, whose driver this gives.

    If CuPy is installed, `xk.to_device(x, "cuda")` makes real CuPy arrays, which can be sliced, transposed and given to
    xkern. `xk.to_device(x, "cpu")` reads them; CuPy's own kernels and copies do not work.
    """
    driver = EmulatedDriver(device_count)
    driver.backwards = backwards
    before, session._platform = session._platform, session.Platform(driver)
    prepared_calls.clear()
    try:
        with _cupy_allocating_from(driver):
            yield driver
    finally:
        session._platform = before
        prepared_calls.clear()


@contextlib.contextmanager
def _cupy_allocating_from(driver):
    if importlib.util.find_spec("cupy") is None:
        yield
        return
    from cupy import cuda

    def allocate(size):
        address, owner = driver.allocate(size, driver.stream(None))
        return cuda.MemoryPointer(cuda.UnownedMemory(address, size, owner, driver.current_device()), 0)

    before = cuda.get_allocator()
    cuda.set_allocator(allocate)
    try:
        yield
    finally:
        cuda.set_allocator(before)


def count_traffic(call):
    """The Traffic of all kernels that `call()` launches."""
    with emulated_cuda() as driver:
        driver.traffic = Traffic()
        call()
    return driver.traffic
