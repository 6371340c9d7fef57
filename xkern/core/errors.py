"""xkern's own exception."""


class DeviceError(RuntimeError):
    """The device that a call needs cannot be used. The message names the cause and the fix."""
