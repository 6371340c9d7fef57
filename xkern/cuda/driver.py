"""Every call into CUDA. The tests replace this one class with an emulator, so it is kept as small as it can be."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from xkern.core.errors import DeviceError
from xkern.cuda import compile
from xkern.cuda.program import Program

Dimensions = tuple[int, int, int]


class ForeignStream(NamedTuple):
    """Another library's stream. A launch reads nothing of a stream but this."""

    ptr: int


class Driver:
    """Unless it is given a device, each method acts on the calling thread's current one."""

    def __init__(self) -> None:
        try:
            import cupy
        except ImportError as error:
            raise DeviceError(f"CUDA needs CuPy, which cannot be imported; {compile.INSTALL} ({error})") from None
        self.cuda, self.runtime = cupy.cuda, cupy.cuda.runtime
        try:
            self.device_count: int = self.runtime.getDeviceCount()
        except RuntimeError as error:
            if not self.runtime.driverGetVersion():
                raise DeviceError("no NVIDIA driver is installed; install one, or use device='cpu'") from None
            raise DeviceError(
                f"CUDA finds no usable GPU ({error}); check `nvidia-smi` and CUDA_VISIBLE_DEVICES, "
                "and that the driver is as new as CuPy's CUDA version"
            ) from None
        compile.nvrtc()

    def current_device(self) -> int:
        return int(self.runtime.getDevice())

    def set_device(self, device: int) -> None:
        self.runtime.setDevice(device)

    def describe(self, device: int) -> str:
        properties = self.runtime.getDeviceProperties(device)
        return f"{properties['name'].decode()}, compute capability {properties['major']}.{properties['minor']}"

    def stream(self, pointer: int | None) -> Any:
        """CuPy's current stream, or another library's."""
        return self.cuda.get_current_stream() if pointer is None else ForeignStream(pointer)

    def side_stream(self) -> Any:
        """A stream that waits for no other."""
        return self.cuda.Stream(non_blocking=True)

    def is_capturing(self, stream: Any) -> bool:
        return stream.ptr > 1 and bool(self.runtime.streamIsCapturing(stream.ptr))  # 0 and 1 are the legacy stream

    def allocate(self, size: int, pooled: bool) -> tuple[int, Any]:
        """An address and its owner. Pooled memory belongs to CuPy's current stream; freeing the other waits for all."""
        memory = self.cuda.alloc(size) if pooled else self.cuda.Memory(size)
        return memory.ptr, memory

    def transfer(self, target: int, origin: int, size: int, to_device: bool, stream: Any) -> None:
        """Copies between host and device, and waits for it."""
        direction = self.runtime.memcpyHostToDevice if to_device else self.runtime.memcpyDeviceToHost
        self.runtime.memcpyAsync(target, origin, size, direction, stream.ptr)
        self.runtime.streamSynchronize(stream.ptr)

    def load(self, program: Program) -> Any:
        """The function that a `RawKernel` wraps. `RawKernel` itself takes compiled code only from a file."""
        module = self.cuda.Module()
        module.load(compile.image(program, int(self.cuda.Device().compute_capability)))
        return module.get_function(program.name)

    def launch(
        self,
        function: Any,
        grid: Dimensions,
        block: Dimensions,
        arguments: tuple[Any, ...],
        shared: int,
        stream: Any,
        memory: Iterable[tuple[int, int, bool]],
    ) -> None:
        """`memory` has the (start, end, writable) of each array, for a driver that checks accesses."""
        function(grid, block, arguments, shared, stream)
