"""What every public operator has in common, outside its own body."""

from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


def operator(function: Function) -> Function:
    return function
