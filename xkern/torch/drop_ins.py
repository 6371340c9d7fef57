"""Functions of `torch.nn.functional`, with its signatures, defaults and results."""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import handle_torch_function, has_torch_function_unary, has_torch_function_variadic

from xkern.core.checks import is_sequence
from xkern.core.errors import add_name
from xkern.ops import lrn, sampling
from xkern.ops.binding import pinned
from xkern.ops.replay import replayed
from xkern.torch import interpolate_op, lrn_op, recording, schemas
from xkern.torch.internals import is_autocast_on
from xkern.torch.interpolate_rules import ANTIALIASED
from xkern.torch.promises import order_of
from xkern.torch.public import call, needs_autocast, traceable
from xkern.torch.recording import is_for_torch, scripted_as
from xkern.torch.remap_op import REMAP

_INTERPOLATIONS = {"bilinear": "linear", "nearest": "nearest", "bicubic": "cubic"}
_BORDERS = {"zeros": "constant", "border": "replicate", "reflection": "reflect"}
_ANY_RANK = ("nearest", "nearest-exact", "area")
# The ranks of the input that each mode takes.
_RANKS = dict.fromkeys(_ANY_RANK, (3, 4, 5)) | {"linear": (3,), **dict.fromkeys(ANTIALIASED, (4,)), "trilinear": (5,)}
_SEQUENCES = tuple, list, torch.Size
_LIMIT = 2**63  # of torch's integers
_MOST_MODES = 256  # with their types and options, that are known to be valid


def _require_tensor(function: str, name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{function}: {name} must be a torch tensor, got {type(value).__name__}")


def _require_one_of(function: str, name: str, value: object, valid: Collection[str]) -> None:
    if not isinstance(value, str) or value not in valid:
        raise ValueError(f"{function}: {name} must be one of {', '.join(map(repr, valid))}, got {value!r}")


@scripted_as(recording.torch_local_response_norm)
@traceable
def local_response_norm(input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Tensor:
    """Takes the place of `torch.nn.functional.local_response_norm`."""
    if is_for_torch(input):
        return recording.torch_local_response_norm(input, size, alpha, beta, k)
    _require_tensor("local_response_norm", "input", input)
    if input.ndim < 3:
        raise ValueError(f"local_response_norm: input must have 3 or more axes, got shape {tuple(input.shape)}")
    if needs_autocast(input) and (input.is_cuda or input.ndim > 3):  # where torch's result is float32
        input = input.float()
    result = call(lrn_op.FORWARD, lrn.Options(size, alpha, beta, k, "across", "before", None, None), (input,))
    if input.is_contiguous() or order_of(input):
        return result
    return torch.empty_like(input).copy_(result)  # torch's axes lie in memory as the input's do


def _remap_options(mode: str, padding_mode: str, align_corners: bool) -> sampling.Options:
    border, coordinates, suffix = _BORDERS[padding_mode], "normalized", "_align_corners" if align_corners else ""
    if border == "reflect" and mode != "bicubic":  # torch then reflects the position, and not its taps
        border, coordinates = "replicate", "reflected"
    elif border == "reflect" and align_corners:
        border = "reflect_101"
    return sampling.Options(_INTERPOLATIONS[mode], border, coordinates + suffix, as_torch=True)


_OUT_LAYOUTS = {4: "NCHW", 5: "NCDHW"}
_REMAP_OPTIONS = {
    (*given, layout): pinned(_remap_options(*given)._replace(out_layout=layout))
    for given in itertools.product(_INTERPOLATIONS, _BORDERS, (False, True))
    for layout in (None, *_OUT_LAYOUTS.values())
}


def sampling_options(input: Tensor, mode: str, padding_mode: str, align_corners: object) -> sampling.Options:
    """Returns the options of remap for a call of `grid_sample`, whose result is contiguous for any input."""
    layout = None if input.is_contiguous() else _OUT_LAYOUTS[input.ndim]
    return _REMAP_OPTIONS[mode, padding_mode, bool(align_corners), layout]


def _check_grid_sample(input: object, grid: object, mode: object, padding_mode: object) -> None:
    _require_one_of("grid_sample", "mode", mode, _INTERPOLATIONS)
    _require_one_of("grid_sample", "padding_mode", padding_mode, _BORDERS)
    for name, tensor in (("input", input), ("grid", grid)):
        _require_tensor("grid_sample", name, tensor)
        if isinstance(tensor, Tensor) and not tensor.is_floating_point():
            raise TypeError(f"grid_sample: {name} must hold floats, got {tensor.dtype}; xkern.remap takes integers")


# Here and in `interpolate`, `__torch_function__` is honoured by hand, at a tenth of the cost of `traceable`.
@scripted_as(recording.torch_grid_sample)
@replayed
def grid_sample(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
) -> Tensor:
    """Takes the place of torch's `grid_sample`, with deterministic gradients. The grid may have a type of its own."""
    if has_torch_function_variadic(input, grid) and not is_dynamo_compiling():
        return handle_torch_function(grid_sample, (input, grid), input, grid, mode, padding_mode, align_corners)
    if is_for_torch(input):
        return recording.torch_grid_sample(input, grid, mode, padding_mode, bool(align_corners))
    is_known = type(mode) is type(padding_mode) is str and mode in _INTERPOLATIONS and padding_mode in _BORDERS
    if not (
        is_known and type(input) is type(grid) is Tensor and input.is_floating_point() and grid.is_floating_point()
    ):
        _check_grid_sample(input, grid, mode, padding_mode)
    shape, size = input.shape, grid.shape
    if not 4 <= len(shape) == len(size) == size[-1] + 2 <= 5 or size[0] != shape[0]:
        raise ValueError(
            "grid_sample: input and grid must be (N, C, H, W) and (N, OH, OW, 2), or (N, C, D, H, W) and "
            f"(N, OD, OH, OW, 3), got shapes {tuple(shape)} and {tuple(size)}"
        )
    if (
        is_autocast_on() and needs_autocast(input) and (input.is_cpu or grid.dtype == torch.float32)
    ):  # where torch's result is float32
        input = input.float()
    options = sampling_options(input, mode, padding_mode, align_corners)
    return REMAP.sample(options, input, grid, index=None, fill=0, size=None)  # `call` would find nothing to check


def _resize_options(
    dtype: torch.dtype, axes: int, mode: str, align_corners: bool | None, antialias: bool
) -> interpolate_op.Options:
    _require_one_of("interpolate", "mode", mode, _RANKS)
    if axes not in _RANKS[mode]:
        wanted = " or ".join([str(rank) for rank in _RANKS[mode]])
        raise NotImplementedError(f"interpolate: mode {mode!r} needs {wanted} axes, got {axes}")
    if mode in _ANY_RANK and align_corners is not None:
        raise ValueError(f"interpolate: align_corners must be None for mode {mode!r}, got {align_corners}")
    if antialias and mode not in ANTIALIASED:
        raise ValueError(f"interpolate: antialias needs mode 'bilinear', 'bicubic' or 'lanczos', got {mode!r}")
    if mode == "lanczos" and (align_corners or not antialias):
        raise ValueError("interpolate: mode 'lanczos' needs antialias=True, and has no align_corners")
    if not (dtype.is_floating_point or mode.startswith("nearest") or (dtype == torch.uint8 and mode in ANTIALIASED)):
        wanted = "floats or uint8" if mode in ANTIALIASED else "floats"
        raise NotImplementedError(
            f"interpolate: mode {mode!r} needs {wanted}, as in torch, got {dtype}; xkern.resample takes integers"
        )
    return interpolate_op.OPTIONS[mode, bool(align_corners), antialias, False]


_known_resize_options = functools.lru_cache(_MOST_MODES)(_resize_options)


def _per_axis(name: str, value: Any, rank: int, convert: Callable[[str, object], Any]) -> tuple[Any, ...]:
    """Returns Python's numbers, since a size that is computed in a NumPy scalar's own type may overflow or round."""
    plain = int if convert is schemas.integer else float
    if type(value) in _SEQUENCES and len(value) == rank:
        for each in value:
            if type(each) is not plain or not 0 < each < _LIMIT:
                break
        else:  # as nearly all are, and a small call has time for no more
            return (*value,)
    try:
        if type(value) in (int, float) or not is_sequence(value):
            values = (convert(name, value),) * rank
        else:
            values = tuple([convert(name, each) for each in value])
    except (TypeError, ValueError) as error:
        add_name("interpolate", error)
        raise
    is_valid = len(values) == rank
    for each in values:
        is_valid = is_valid and 0 < each < math.inf
    if not is_valid:
        raise ValueError(f"interpolate: {name} must be one positive number or {rank} of them, got {value}")
    return values


def _is_float32_under_autocast(input: Tensor, mode: str) -> bool:
    """Tells whether torch's own result would be float32."""
    return needs_autocast(input) and (
        mode not in ("area", "lanczos") if input.is_cuda else mode == "area" and input.ndim == 5
    )


@scripted_as(recording.interpolate)
@replayed
def interpolate(
    input: Tensor,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Takes the place of `torch.nn.functional.interpolate`, with deterministic gradients."""
    arguments = size, scale_factor, mode, align_corners, recompute_scale_factor, antialias
    if has_torch_function_unary(input) and not is_dynamo_compiling():
        return handle_torch_function(interpolate, (input,), input, *arguments)
    if is_for_torch(input):
        return recording.torch_interpolate(input, *arguments)
    if type(input) is not Tensor or type(mode) is not str:
        _require_tensor("interpolate", "input", input)
        _require_one_of("interpolate", "mode", mode, _RANKS)
    shape, dtype, is_aligned = input.shape, input.dtype, None if align_corners is None else bool(align_corners)
    checked = _resize_options if is_dynamo_compiling() else _known_resize_options
    options = checked(dtype, len(shape), mode, is_aligned, bool(antialias))
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate: exactly one of size and scale_factor must be given")
    if size is not None and recompute_scale_factor:
        raise ValueError("interpolate: recompute_scale_factor needs scale_factor, got size")
    factors = None
    if size is None:
        factors = _per_axis("scale_factor", scale_factor, len(shape) - 2, schemas.real)
        size = tuple([math.trunc(shape[axis] * factor) for axis, factor in enumerate(factors, 2)])
    size = _per_axis("size", size, len(shape) - 2, schemas.integer)
    if is_autocast_on() and _is_float32_under_autocast(input, mode):
        input = input.float()
    operator = interpolate_op.operator_for(mode, dtype)
    return operator(options, (input,), (size, None if recompute_scale_factor else factors))
