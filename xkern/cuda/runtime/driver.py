"""The calls that need a GPU, apart from those that make the user's arrays.

The tests replace this one class with an emulator, so it is kept as small as it can be.
"""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol

from xkern.core.errors import DeviceError, NoGpuError
from xkern.cuda.jit import compile
from xkern.cuda.jit.program import Program

Dimensions = tuple[int, int, int]

_STUB_LIBRARY, _INSUFFICIENT_DRIVER, _NO_DEVICE = 34, 35, 100  # of cudaError_t


class Stream(Protocol):
    @property
    def ptr(self) -> int: ...


class Event(Protocol):
    ptr: int

    @property
    def done(self) -> bool:
        """Tells whether its stream has come as far as where it was recorded."""


class ForeignStream(NamedTuple):
    """Another library's stream. A launch reads nothing of a stream but this."""

    ptr: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.ptr


class Driver:
    """Unless it is given a device, each method acts on the calling thread's current one."""

    def __init__(self) -> None:
        try:
            import cupy
        except Exception as error:
            if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
                raise NoGpuError(f"CUDA needs CuPy, which is not installed; {compile.INSTALL}") from None
            raise DeviceError(f"CuPy is installed, but importing it fails with {error!r}") from error
        self.cuda, self.runtime = cupy.cuda, cupy.cuda.runtime
        try:
            self.device_count: int = self.runtime.getDeviceCount()
        except RuntimeError as error:
            status = getattr(error, "status", None)
            if status == _NO_DEVICE:
                raise NoGpuError("the driver finds no GPU; check `nvidia-smi` and CUDA_VISIBLE_DEVICES") from None
            if status == _STUB_LIBRARY or (status == _INSUFFICIENT_DRIVER and not self.runtime.driverGetVersion()):
                raise NoGpuError("no NVIDIA driver is installed; install one, or use device='cpu'") from None
            raise DeviceError(
                f"CUDA does not start ({error}); check `nvidia-smi`, and that the driver is as new as CuPy's CUDA"
            ) from error
        compile.nvrtc()
        self._contexts: dict[int, int] = {}  # the primary one of each device that has been entered

    def current_device(self) -> int:
        return self.runtime.getDevice()

    def enter_device(self, device: int) -> int:
        """Makes a device current, and returns the context that was. A thread that has not used CUDA has 0."""
        before = int(self.cuda.driver.ctxGetCurrent())
        self.cuda.driver.ctxSetCurrent(self._primary_context(device))
        return before

    def restore_context(self, context: int, device: int) -> None:
        """Setting the earlier `device` instead would create a context on a GPU that the user may never have touched."""
        self.cuda.driver.ctxSetCurrent(context)
        if not context and self.current_device() != device:  # a runtime may remember the last context's device
            self.enter_device(device)
            self.cuda.driver.ctxSetCurrent(context)

    def _primary_context(self, device: int) -> int:
        """CuPy reaches it only by setting the device, which the runtime remembers. So another thread does that."""

        def find() -> int:
            self.runtime.setDevice(device)
            return int(self.cuda.driver.ctxGetCurrent())

        if device not in self._contexts:
            with ThreadPoolExecutor(1) as thread:
                self._contexts[device] = thread.submit(find).result()
        return self._contexts[device]

    def describe(self, device: int) -> str:
        properties = self.runtime.getDeviceProperties(device)
        return f"{properties['name'].decode()}, compute capability {properties['major']}.{properties['minor']}"

    def stream(self, pointer: int | None) -> Any:
        """CuPy's current stream, or another library's."""
        return self.cuda.get_current_stream() if pointer is None else ForeignStream(pointer)

    def is_capturing(self, stream: Any) -> bool:
        return stream.ptr > 1 and bool(self.runtime.streamIsCapturing(stream.ptr))  # 0 and 1 are the legacy stream

    def allocate(self, size: int, stream: Any) -> tuple[int, Any]:
        """Returns an address from CuPy's pool, and its owner.

        Once that is dropped, only the same stream gets it again.
        """
        if not isinstance(stream, ForeignStream):
            memory = self.cuda.alloc(size)
            return memory.ptr, memory
        users = self.cuda.get_current_stream()
        self.cuda.Stream.from_external(stream).use()  # leaving a `with` would forget a stream that was set by `use`
        try:
            memory = self.cuda.alloc(size)
        finally:
            users.use()
        return memory.ptr, memory

    def allocate_pinned(self, size: int) -> tuple[int, Any]:
        """Returns the address of page-locked host memory, from CuPy's pool of that, and its owner."""
        pinned = self.cuda.alloc_pinned_memory(size)
        return pinned.ptr, pinned

    def upload(self, target: int, origin: int, size: int, stream: Any) -> None:
        """Queues a copy from pinned memory, which must be kept until the copy is done."""
        self.runtime.memcpyAsync(target, origin, size, self.runtime.memcpyHostToDevice, stream.ptr)

    def mark(self, stream: Stream) -> Event:
        event: Event = self.cuda.Event(disable_timing=True)
        self.runtime.eventRecord(event.ptr, stream.ptr)
        return event

    def transfer(self, target: int, origin: int, size: int, to_device: bool, stream: Any) -> None:
        """Copies between host and device, and waits for it."""
        direction = self.runtime.memcpyHostToDevice if to_device else self.runtime.memcpyDeviceToHost
        self.runtime.memcpyAsync(target, origin, size, direction, stream.ptr)
        self.wait_for(stream)

    def wait_for(self, stream: Stream) -> None:
        self.runtime.streamSynchronize(stream.ptr)

    def wait_for_device(self) -> None:
        self.runtime.deviceSynchronize()

    def load(self, program: Program) -> Any:
        """Returns the function that a `RawKernel` wraps. `RawKernel` itself takes compiled code only from a file."""
        module = self.cuda.Module()
        module.load(compile.image(program, int(self.cuda.Device().compute_capability)))
        return module.get_function(program.name)

    def launch(
        self,
        function: Any,
        grid: Dimensions,
        block: Dimensions,
        arguments: int,
        shared: int,
        stream: Any,
        memory: Iterable[tuple[int, int, bool]],
    ) -> None:
        """`arguments` is the address of a table of the arguments' addresses.

        `memory` has the (start, end, writable) of each array, for a driver that checks accesses.
        """
        driver = self.cuda.driver
        if not driver.ctxGetCurrent():  # a thread has none until the runtime has done some work for it
            self.enter_device(self.current_device())
        driver.launchKernel(function.ptr, *grid, *block, shared, stream.ptr, arguments, 0)
