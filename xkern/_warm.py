"""The calls with which `python -m xkern warm` fills the kernel cache.

Kernels are compiled for types and options. The ratio of two sizes can select another kernel, so several are tried.
"""

import functools
import importlib.util
import itertools
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias, get_args

import numpy as np

import xkern as xk
from xkern.compat import cv2, pillow
from xkern.core import hints
from xkern.formulas.binary import MODES

Step: TypeAlias = tuple[str, Callable[[], None]]

_PIXELS = [*itertools.product(("uint8", "float32"), (1, 3, 4)), ("uint16", 1)]
_Filters: TypeAlias = tuple[Any, ...]
_FOR_FEATURES: _Filters = ("nearest", "linear")
_ANTIALIASED: _Filters = ("linear", "cubic")
_FOR_REMAP: _Filters = ("nearest", "linear", "cubic")
_FOR_RESIZE: _Filters = (*_FOR_REMAP, "area")
_SIDE = 192
_RESIZED_SIDES = (19, 48, 57, 64, 79, 96, 113, 150, 192, 224, 307, 384, 700)


def _ones(device: str, *shape: int, dtype: Any = "float32") -> Any:
    return xk.to_device(np.ones(shape, dtype), device)


def _sizes() -> Iterator[tuple[int, int]]:
    for width in _RESIZED_SIDES:
        yield from ((height, width) for height in {width, _SIDE // 4, 2 * _SIDE})


def _resize(device: str, dtype: str, channels: int) -> None:
    image = _ones(device, _SIDE, _SIDE, channels, dtype=dtype)
    normalised = [xk.post.normalize([0.5] * channels, [0.2] * channels)]
    for size in _sizes():
        for interpolation in _FOR_RESIZE:
            xk.resample(image, size, interpolation=interpolation, layout="HWC")
        for interpolation in _ANTIALIASED:
            xk.resample(image, size, interpolation=interpolation, antialias=True, layout="HWC")
        for flag in (cv2.INTER_NEAREST, cv2.INTER_LINEAR, cv2.INTER_CUBIC, cv2.INTER_AREA):
            cv2.resize(image, size[::-1], interpolation=flag)
        xk.resample(image, size, layout="HWC", out_layout="CHW", out_dtype="float32", post_ops=normalised)


def _blur(device: str, dtype: str) -> None:
    xk.gaussian(_ones(device, _SIDE, _SIDE, 3, dtype=dtype), 2, layout="HWC")
    xk.gaussian(_ones(device, 32, 64, 64, dtype=dtype), 2, layout="DHW")


def _remap(device: str, dtype: str, channels: int) -> None:
    image, where = _ones(device, _SIDE, _SIDE, channels, dtype=dtype), _ones(device, _SIDE, _SIDE, 2)
    apart = _ones(device, _SIDE, _SIDE), _ones(device, _SIDE, _SIDE)
    for interpolation in _FOR_REMAP:
        for positions in (where, apart):
            xk.remap(image, positions, interpolation=interpolation, layout="HWC")
        for matrix in (np.eye(2, 3), np.eye(3)):
            xk.warp(image, xk.to_device(matrix, device), interpolation=interpolation, layout="HWC")


def _as_pillow(device: str) -> None:
    for name, channels, size in itertools.product(("bilinear", "bicubic"), (1, 3, 4), ((100, 20), (20, 100))):
        image = xk.to_device(np.ones((64, 64, channels), np.uint8), device)
        xk.vision.preprocess(image, size, fit="pad", interpolation=name)  # type: ignore[arg-type]
        pillow.resize(image, size, getattr(pillow, name.upper()))


def _feature_maps(device: str, layout: Any) -> None:
    x = _ones(device, 2, 64, 64, 64)
    for interpolation, side in itertools.product(_FOR_FEATURES, (32, 47, 128)):
        resized = xk.resample(x, side, interpolation=interpolation, layout=layout)
        xk.resample_backward(resized, 64, interpolation=interpolation, layout=layout)
    where = _ones(device, 2, 64, 64, 2)
    for coordinates in get_args(hints.RemapCoordinates):
        xk.remap(x, where, coordinates=coordinates, layout=layout)
        xk.remap_backward_data(where, x, x.shape, coordinates=coordinates, layout=layout)
        xk.remap_backward_map(x, where, x, coordinates=coordinates, layout=layout)
    xk.lrn(x, layout=layout)
    xk.lrn_backward(x, x, layout=layout)


def _elemwise(device: str) -> None:
    x, column = _ones(device, _SIDE, _SIDE), _ones(device, _SIDE, 1)
    for mode in get_args(hints.Mode):
        if MODES[mode].on_floats:
            xk.elemwise(mode, x, x)
    for operand in (2.0, column, x[0], x.T):
        xk.binary.mul(x, operand)
    for axis in (None, 0):  # the driver of sums serves every formula
        xk.fuse(lambda a, b: a * b).mean(x, column, axis=axis)


def _group_local(device: str) -> None:
    for batch in (1, 32):
        x, weight = _ones(device, batch, 16, 16, 16), _ones(device, 1, 16, 16, 16, 3, 3, 16)
        xk.group_local(x, weight, padding=1)
        xk.group_local_backward_data(weight, x, x.shape, padding=1)
        xk.group_local_backward_weight(x, x, weight.shape, padding=1)


def _torch(device: str) -> None:
    import torch

    import xkern.torch as xt

    if device != "cpu" and not torch.cuda.is_available():
        return
    for memory_format in (torch.contiguous_format, torch.channels_last):
        x = torch.ones(2, 64, 64, 64, device=device).to(memory_format=memory_format).requires_grad_()
        results = [xt.grid_sample(x, torch.zeros(2, 64, 64, 2, device=device, requires_grad=True), align_corners=False)]
        for mode, side in itertools.product(("nearest", "bilinear"), (32, 47, 128)):
            results.append(xt.interpolate(x, side, mode=mode))
        torch.autograd.backward(results, [torch.ones_like(each) for each in results])


def steps(device: str) -> Iterator[Step]:
    """Named groups of calls."""
    step = functools.partial
    for dtype, channels in _PIXELS:
        yield f"resample, {channels}-channel {dtype} images", step(_resize, device, dtype, channels)
        yield f"remap and warp, {channels}-channel {dtype} images", step(_remap, device, dtype, channels)
    for dtype in dict(_PIXELS):
        yield f"filters, {dtype} images and volumes", step(_blur, device, dtype)
    yield "preprocess and Pillow's resize", step(_as_pillow, device)
    for layout in ("NCHW", "NHWC"):
        yield f"resample, remap and lrn with gradients, {layout}", step(_feature_maps, device, layout)
    yield "elemwise", step(_elemwise, device)
    yield "group_local with gradients", step(_group_local, device)
    if importlib.util.find_spec("torch"):
        yield "torch's interpolate and grid_sample with gradients", step(_torch, device)
