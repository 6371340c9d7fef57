"""A model that is traced, scripted or exported to ONNX holds torch's own operators for the drop-ins.

It then runs where xkern is not installed, which is the purpose of all three.
"""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling, is_exporting
from torch.nn import functional

from xkern.torch.internals import Function, is_tracing

# Taken now, since a program may put the drop-ins in their place.
torch_grid_sample = functional.grid_sample
torch_interpolate = functional.interpolate
torch_local_response_norm = inspect.unwrap(functional.local_response_norm)  # `accelerate` may stand in for it

_SERVED_DEVICES = ("cpu", "cuda", "meta")


def is_exporting_onnx() -> bool:
    """The cheap questions come first, since the last imports torch.onnx."""
    return bool((torch.jit.is_tracing() or torch.compiler.is_exporting()) and torch.onnx.is_in_onnx_export())


def is_for_torch(input: object) -> bool:
    """Tells whether a drop-in hands its call to torch: it is being recorded, or is on a device such as Apple's MPS."""
    if isinstance(input, Tensor) and not input.is_cpu and input.device.type not in _SERVED_DEVICES:
        return True
    return (not is_dynamo_compiling() and is_tracing()) or (is_exporting() and is_exporting_onnx())


def scripted_as(stand_in: Callable[..., Tensor]) -> Callable[[Function], Function]:
    def mark(function: Function) -> Function:
        vars(function)["__prepare_scriptable__"] = lambda: stand_in
        return function

    return mark


def _sizes(value: Any, rank: int) -> list[int] | None:
    if isinstance(value, int):
        return [value] * rank
    if torch.jit.isinstance(value, list[int]):
        return value
    if torch.jit.isinstance(value, tuple[int]):
        return list(value)
    if torch.jit.isinstance(value, tuple[int, int]):
        return list(value)
    if torch.jit.isinstance(value, tuple[int, int, int]):
        return list(value)
    # TorchScript takes `value is None` for false, without looking.
    assert torch.jit.isinstance(value, int | None), (
        "interpolate: size must be one integer, or one for each spatial axis"
    )
    return None


def _factors(value: Any, rank: int) -> list[float] | None:
    if isinstance(value, float):
        return [value] * rank
    if torch.jit.isinstance(value, list[float]):
        return value
    if torch.jit.isinstance(value, tuple[float]):
        return list(value)
    if torch.jit.isinstance(value, tuple[float, float]):
        return list(value)
    if torch.jit.isinstance(value, tuple[float, float, float]):
        return list(value)
    whole = _sizes(value, rank)
    return None if whole is None else [float(each) for each in whole]


def interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Stands in under TorchScript. torch's own is overloaded there, which a stand-in cannot be."""
    sizes, factors = _sizes(size, input.dim() - 2), _factors(scale_factor, input.dim() - 2)
    return torch_interpolate(input, sizes, factors, mode, align_corners, recompute_scale_factor, antialias)
