"""Functions of `torch.nn.functional`, with its signatures, defaults and results."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from xkern.core.errors import named
from xkern.torch import recording, signatures
from xkern.torch.internals import is_unobserved
from xkern.torch.interpolate_op import resize, resize_levels
from xkern.torch.interpolate_rules import ANTIALIASED
from xkern.torch.lrn_op import lrn
from xkern.torch.recording import is_recording, scripted_as
from xkern.torch.registry import as_list, call, needs_autocast, traceable
from xkern.torch.remap_op import PASSES
from xkern.torch.sampling import PLAIN

_INTERPOLATIONS = {"bilinear": "linear", "nearest": "nearest", "bicubic": "cubic"}
_BORDERS = {"zeros": "constant", "border": "replicate", "reflection": "reflect"}
_ANY_RANK = ("nearest", "nearest-exact", "area")
_SPATIAL_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "lanczos": 2, "trilinear": 3}


def _require_tensor(function: str, name: str, given: Any) -> None:
    if not isinstance(given, Tensor):
        raise TypeError(f"{function}: {name} must be a torch tensor, got {type(given).__name__}")


def _require_one_of(function: str, name: str, given: Any, valid: Any) -> None:
    if not isinstance(given, str) or given not in valid:
        raise ValueError(f"{function}: {name} must be one of {', '.join(map(repr, valid))}, got {given!r}")


def _at_least_float32(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


@scripted_as(functional.local_response_norm)
@traceable
def local_response_norm(input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Tensor:
    """As `torch.nn.functional.local_response_norm`."""
    if is_recording():
        return functional.local_response_norm(input, size, alpha, beta, k)
    _require_tensor("local_response_norm", "input", input)
    if input.ndim < 3:
        raise ValueError(f"local_response_norm: input must have 3 or more axes, got shape {tuple(input.shape)}")
    if needs_autocast(input) and (input.is_cuda or input.ndim > 3):  # where torch's result is float32
        input = input.float()
    return lrn(input, size, alpha=alpha, beta=beta, k=k, even_window="before")


def _reflected(coordinate: Tensor, length: int, align_corners: bool) -> Tensor:
    """In pixels. torch reflects a position and not its taps, which decides ties, and slopes at whole numbers."""
    span = length - 1 if align_corners else length
    period, from_edge = torch.sym_max(2 * span, 1), (coordinate + 1) * (span / 2)
    phase = from_edge.abs().fmod(period)
    pixel = torch.minimum(phase, period - phase) - (0 if align_corners else 0.5)
    return torch.where(pixel <= 0, pixel.detach(), pixel)


def _flat_at_first_pixels(grid: Tensor, lengths: list[int], align_corners: bool) -> Tensor:
    """The same grid, with no gradient right on the first row or column, where xkern takes the slope inward."""
    if align_corners:
        return torch.where(grid <= -1, grid.detach(), grid)
    from_corner = _at_least_float32(grid.detach()) + 1
    outside = torch.stack([from_corner[..., i] * length <= 1 for i, length in enumerate(lengths)], dim=-1)
    return torch.where(outside, grid.detach(), grid)


@scripted_as(functional.grid_sample)
@traceable
def grid_sample(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
) -> Tensor:
    """As `torch.nn.functional.grid_sample`, but with deterministic gradients. The grid may have a type of its own."""
    if is_recording():
        return functional.grid_sample(input, grid, mode, padding_mode, bool(align_corners))
    _require_one_of("grid_sample", "mode", mode, _INTERPOLATIONS)
    _require_one_of("grid_sample", "padding_mode", padding_mode, _BORDERS)
    for name, tensor in (("input", input), ("grid", grid)):
        _require_tensor("grid_sample", name, tensor)
        if not tensor.is_floating_point():
            raise TypeError(f"grid_sample: {name} must hold floats, got {tensor.dtype}; xkern.remap takes integers")
    rank = input.ndim - 2
    if rank not in (2, 3) or grid.ndim != input.ndim or grid.shape[-1] != rank or grid.shape[0] != input.shape[0]:
        raise ValueError(
            "grid_sample: input and grid must be (N, C, H, W) and (N, OH, OW, 2), or (N, C, D, H, W) and "
            f"(N, OD, OH, OW, 3), got shapes {tuple(input.shape)} and {tuple(grid.shape)}"
        )
    if needs_autocast(input) and (input.is_cpu or grid.dtype == torch.float32):  # where torch's result is float32
        input = input.float()

    aligned, lengths = bool(align_corners), list(input.shape[2:])[::-1]
    interpolation, border = _INTERPOLATIONS[mode], _BORDERS[padding_mode]
    coordinates = "normalized_align_corners" if aligned else "normalized"
    if border == "reflect" and mode != "bicubic":
        parts = zip(_at_least_float32(grid).unbind(-1), lengths, strict=True)
        grid, border, coordinates = (
            torch.stack([_reflected(*part, aligned) for part in parts], -1),
            "replicate",
            "pixel",
        )
    elif border == "replicate" and mode == "bilinear" and (grid.requires_grad or not is_unobserved(grid)):
        grid = _flat_at_first_pixels(grid, lengths, aligned)
    border = "reflect_101" if border == "reflect" and aligned else border
    return PASSES.forward(input, grid, None, *PLAIN, interpolation, border, [], [0], None, None, coordinates, True)


def _check_mode(input: Tensor, mode: str, align_corners: bool | None, antialias: bool) -> None:
    _require_one_of("interpolate", "mode", mode, (*_ANY_RANK, *_SPATIAL_RANKS))
    ranks = (1, 2, 3) if mode in _ANY_RANK else (_SPATIAL_RANKS[mode],)
    if input.ndim - 2 not in ranks:
        wanted = " or ".join([str(rank + 2) for rank in ranks])
        raise NotImplementedError(f"interpolate: mode {mode!r} needs {wanted} axes, got shape {tuple(input.shape)}")
    if mode in _ANY_RANK and align_corners is not None:
        raise ValueError(f"interpolate: align_corners must be None for mode {mode!r}, got {align_corners}")
    if antialias and mode not in ANTIALIASED:
        raise ValueError(f"interpolate: antialias needs mode 'bilinear', 'bicubic' or 'lanczos', got {mode!r}")
    if mode == "lanczos" and (align_corners or not antialias):
        raise ValueError("interpolate: mode 'lanczos' needs antialias=True, and has no align_corners")
    takes_levels = input.dtype == torch.uint8 and mode in ANTIALIASED
    if not (input.is_floating_point() or takes_levels or mode.startswith("nearest")):
        wanted = "floats or uint8" if mode in ANTIALIASED else "floats"
        raise NotImplementedError(
            f"interpolate: mode {mode!r} needs {wanted}, as in torch, got {input.dtype}; xkern.resample takes integers"
        )


def _per_axis(name: str, given: Any, rank: int, convert: Any) -> list[Any]:
    """As Python numbers, since a size that is computed in a NumPy scalar's own type may overflow or round."""
    values = as_list(given, rank)
    if not all([isinstance(each, (int, torch.SymInt, torch.SymFloat)) or type(each) is float for each in values]):
        with named("interpolate"):
            values = [convert(name, each) for each in values]
    if len(values) != rank or not all([0 < each < math.inf for each in values]):
        raise ValueError(f"interpolate: {name} must be one positive number or {rank} of them, got {given}")
    return values


def _is_float32_under_autocast(input: Tensor, mode: str) -> bool:
    """Whether torch's result is."""
    return needs_autocast(input) and (
        mode not in ("area", "lanczos") if input.is_cuda else mode == "area" and input.ndim == 5
    )


@scripted_as(recording.interpolate)
@traceable
def interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """As `torch.nn.functional.interpolate`, but with deterministic gradients."""
    if is_recording():
        return functional.interpolate(input, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias)
    _require_tensor("interpolate", "input", input)
    _check_mode(input, mode, align_corners, antialias)
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate: exactly one of size and scale_factor must be given")
    if size is not None and recompute_scale_factor:
        raise ValueError("interpolate: recompute_scale_factor needs scale_factor, got size")
    factors = None
    if size is None:
        factors = _per_axis("scale_factor", scale_factor, input.ndim - 2, signatures.real)
        size = [torch.sym_int(length * factor) for length, factor in zip(input.shape[2:], factors, strict=True)]
    size = _per_axis("size", size, input.ndim - 2, signatures.integer)
    factors = None if recompute_scale_factor else factors
    if _is_float32_under_autocast(input, mode):
        input = input.float()
    rule = size, factors, mode, bool(align_corners), bool(antialias)
    if input.dtype == torch.uint8 and mode in ("bicubic", "lanczos"):
        return call("interpolate", resize_levels, input, *rule)
    return call("interpolate", resize, input, *rule, False)
