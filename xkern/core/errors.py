"""xkern's own exceptions."""


class DeviceError(RuntimeError):
    """The device that a call needs cannot be used. The message names the cause and the fix."""


class NoGpuError(DeviceError):
    """There is no CuPy, no driver or no GPU, as opposed to one that is there and does not work."""
