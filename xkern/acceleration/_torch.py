"""Which of torch's calls are taken. Its kernels are replaced below autograd, so all above sees its own operators.

`_torch_kernels.py` needs xkern.torch, whose import waits for the first call that is taken.
"""

import contextlib
import functools
import importlib
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from xkern.acceleration import thresholds
from xkern.acceleration.report import watching
from xkern.acceleration.routing import INEXACT, SLOWER, UNUSUAL, Function, Judge, Verdict, replace, routed
from xkern.acceleration.thresholds import SHORTEST_SIDE
from xkern.ops.devices import devices

# Each operator's mode in `interpolate`.
UPSAMPLERS = {
    **{f"upsample_nearest{rank}d": "nearest" for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": "nearest-exact" for rank in (1, 2, 3)},
    "upsample_linear1d": "linear",
    "upsample_bilinear2d": "bilinear",
    "upsample_trilinear3d": "trilinear",
    "upsample_bicubic2d": "bicubic",
    **{f"_upsample_{mode}2d_aa": mode for mode in ("bilinear", "bicubic", "lanczos")},
}
_GRID_MODES = {0: "bilinear", 1: "nearest", 2: "bicubic"}
_TYPES = {getattr(torch, name): name for name in ("uint8", "bfloat16", "float16", "float32", "float64")}
_PLAIN = Tensor, torch.nn.Parameter
_MANY_CHANNELS = 8  # from which torch's loops over channels that lie last use whole vectors
_SMALL = thresholds.floor("torch.")
_ON_GPU = "it is on a GPU, without cuda=True or a backward pass that must be deterministic"
_NO_CUPY = "xkern cannot use the GPU; `python -m xkern` says why"
_OBSERVED = "torch is tracing, transforming or profiling it"


@functools.cache
def _kernels() -> Any:
    return importlib.import_module("xkern.acceleration._torch_kernels")


@functools.cache
def _has_gpu() -> bool:
    return len(devices()) > 1


def _weighed(kind: thresholds.Kind, x: Tensor, elements: int, has_atomics: bool) -> Verdict:
    """`has_atomics` says that on a GPU, torch's backward pass for this call would not be deterministic."""
    if type(x) not in _PLAIN or x.dtype not in _TYPES or not x.numel():
        return UNUSUAL
    if x.is_cuda:
        is_needed = has_atomics and torch.are_deterministic_algorithms_enabled()
        if not (is_needed or any(report.cuda for report in watching["torch"])):
            return _ON_GPU
        return UNUSUAL if not x.is_floating_point() else None if _has_gpu() else _NO_CUPY
    if x.is_contiguous() or x.stride(1) != 1:
        layout = "planes"
    else:
        layout = "pixels" if x.shape[1] < _MANY_CHANNELS else "long pixels"
    return None if thresholds.pays((*kind, _TYPES[x.dtype], layout), elements) else SLOWER


def _is_inconsistent(
    mode: str, dtype: torch.dtype, sides: Sequence[int], size: Sequence[int], factors: Sequence[float]
) -> bool:
    """Tells whether torch's several kernels for this call place its samples differently. xkern follows only one."""
    if mode.startswith("nearest") and dtype is torch.float64:  # at a tie
        return True
    axes = zip(sides, size, factors, strict=False)
    return any(new in (old, 2 * old) and new != old * factor for old, new, factor in axes)


def _upsampling(operator: str, is_backward: bool) -> Judge:
    name, mode = f"torch.{operator}{'_backward' * is_backward}", UPSAMPLERS[operator]
    rank, reads_all = int(operator.removesuffix("_aa")[-2]), is_backward or operator.endswith("_aa")

    def judge(x: Tensor, size: Sequence[int], *rest: Any) -> Verdict:
        """`x` is the input, or else the result's gradient, and `rest` then starts with the input's shape."""
        shape = rest[0] if is_backward else x.shape
        if len(shape) != rank + 2:
            return UNUSUAL
        elements = shape[0] * shape[1] * math.prod(size)
        if reads_all:
            elements = max(elements, math.prod(shape))
        if elements < _SMALL and x.is_cpu:
            return SLOWER
        sides, factors = shape[2:], [each for each in rest[is_backward + (mode[0] != "n") :] if each is not None]
        if len(size) != rank or min(*sides, *size) < 1 or (is_backward and x.shape != (*shape[:2], *size)):
            return UNUSUAL
        if factors and [int(side * each) for side, each in zip(sides, factors, strict=False)] != size:
            return UNUSUAL
        if x.is_cpu and (list(sides) == size or min(sides[-1], size[-1]) < SHORTEST_SIDE):
            return SLOWER
        if x.is_cpu and _is_inconsistent(mode, x.dtype, sides, size, factors):
            return INEXACT
        change = "growing" if math.prod(size) > math.prod(sides) else "shrinking"
        return _weighed((name, change), x, elements, mode[0] != "n" and (is_backward or x.requires_grad))

    return judge


def _grid_sampling(rank: int, is_backward: bool) -> Judge:
    name = f"torch.grid_sampler_{rank}d{'_backward' * is_backward}"

    def judge(*arguments: Any) -> Verdict:
        x, grid, mode, padding = arguments[is_backward : is_backward + 4]
        shape, points = x.shape, grid.shape
        if not len(shape) == len(points) == rank + 2:
            return UNUSUAL
        elements = shape[1] * grid.numel() // rank
        if elements < _SMALL and x.is_cpu:
            return SLOWER
        is_valid = points[0] == shape[0] and points[-1] == rank and mode in range(5 - rank) and padding in range(3)
        others = [grid, arguments[0]]  # the second is the result's gradient, if there is one
        if not is_valid or any(type(t) not in _PLAIN or (t.dtype, t.device) != (x.dtype, x.device) for t in others):
            return UNUSUAL
        if not (elements and x.is_floating_point()):
            return UNUSUAL
        if is_backward and arguments[0].shape != (*shape[:2], *points[1:-1]):
            return UNUSUAL
        density = "sparse" if 4 * elements < x.numel() else "dense"
        has_atomics = is_backward or x.requires_grad or grid.requires_grad
        return _weighed((name, _GRID_MODES[mode], density), x, elements, has_atomics)

    return judge


def _normalising(
    input: Any = None, size: Any = None, alpha: Any = 1e-4, beta: Any = 0.75, k: Any = 1.0, *more: Any, **others: Any
) -> Verdict:
    if type(input) not in _PLAIN or not (input.is_cpu or input.is_cuda):
        return UNUSUAL
    if not all(type(each) in (int, float) and 0 < each < math.inf for each in (size, alpha, beta, k)):
        return UNUSUAL
    if (
        more
        or others
        or type(size) is not int
        or input.ndim < 3
        or input.layout is not torch.strided
        or input.is_nested
    ):
        return UNUSUAL
    verdict = _weighed(("torch.local_response_norm",), input, input.numel(), input.requires_grad and input.ndim > 3)
    return verdict or (_OBSERVED if _kernels().is_observed(input) else None)


def _adapter(name: str, *settings: object) -> Function:
    return lambda *arguments, **keywords: getattr(_kernels(), name)(*settings, *arguments, **keywords)


def _routes() -> Iterator[tuple[str, Judge, Function]]:
    for suffix, is_backward in ("", False), ("_backward", True):
        for operator, mode in UPSAMPLERS.items():
            if hasattr(torch.ops.aten, operator):  # Lanczos is new in torch 2.13
                adapter = _adapter(f"upsample{suffix}", mode, operator.endswith("_aa"))
                yield operator + suffix, _upsampling(operator, is_backward), adapter
        for rank in 2, 3:
            yield f"grid_sampler_{rank}d{suffix}", _grid_sampling(rank, is_backward), _adapter(f"grid_sample{suffix}")


def install(undo: contextlib.ExitStack) -> None:
    held = [torch.library.Library("aten", "IMPL")]  # its kernels go when it does
    undo.callback(held.clear)
    with warnings.catch_warnings(action="ignore"):  # torch remarks on a kernel that is replaced
        for operator, judge, adapter in _routes():
            for key in ("CPU", "CUDA")[: 1 + bool(torch.version.cuda)]:
                keys = torch.DispatchKeySet(getattr(torch.DispatchKey, key))
                original = functools.partial(torch.library.get_kernel(f"aten::{operator}", key).call_boxed, keys)
                held[0].impl(operator, routed("torch", f"torch.{operator}", original, judge, adapter), key)
    original = torch.nn.functional.local_response_norm
    stand_in = replace(undo, "torch", "torch.nn.functional:local_response_norm", _normalising, _adapter("normalise"))
    vars(stand_in)["__prepare_scriptable__"] = lambda: original
