"""xkern's own exceptions, and the wording of others."""

import contextlib
from collections.abc import Iterator


class DeviceError(RuntimeError):
    """The device that a call needs cannot be used. The message names the cause and the fix."""


class NoGpuError(DeviceError):
    """There is no CuPy, no driver or no GPU, as opposed to one that is there and does not work."""


def refusal(error: Exception) -> Exception:
    """Marks an adapter's answer to its arguments, given before anything is written. `accelerate` acts on it."""
    vars(error)["is_refusal"] = True
    return error


def is_refusal(error: Exception) -> bool:
    return "is_refusal" in vars(error) or type(error) is NotImplementedError


def add_name(name: str, error: Exception) -> None:
    """Puts a function's name in front of a message about its arguments."""
    if type(error) in (ValueError, TypeError, MemoryError, NotImplementedError):
        error.args = (f"{name}: {error}",)


@contextlib.contextmanager
def named(name: str) -> Iterator[None]:
    """`add_name` for an error that is raised inside."""
    try:
        yield
    except Exception as error:
        add_name(name, error)
        raise
