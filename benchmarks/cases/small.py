"""Calls of a few thousand elements, where the cost of calling decides."""

import functools
import importlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import xkern as xk
from benchmarks import peers
from benchmarks.case import Case
from benchmarks.cases.jobs import Rival, as_tensors, case_of
from xkern.compat import cv2 as our_cv2


def _like_opencv(call: Callable[..., Any], *arguments: Any) -> Case:
    image = np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8)
    rivals = {"OpenCV": lambda: Rival(functools.partial(call, peers.opencv()))}
    return case_of(functools.partial(call, our_cv2), [(image, *arguments)], rivals, tolerance=1)


def _like_torch(call: Callable[..., Any], shapes: list[tuple[int, ...]], with_gradients: bool) -> Case:
    torch = peers.torch()
    torch.manual_seed(0)
    inputs = tuple((2 * torch.rand(shape) - 1).requires_grad_(with_gradients) for shape in shapes)
    upstream = torch.randn_like(call(torch.nn.functional, *inputs))

    def step(module: Any, *tensors: Any) -> Any:
        return torch.autograd.grad(call(module, *tensors), tensors, upstream)

    modules = importlib.import_module("xkern.torch"), torch.nn.functional
    ours, theirs = (functools.partial(step if with_gradients else call, module) for module in modules)
    return case_of(ours, [inputs], {"torch": lambda: Rival(theirs)}, tolerance=1e-4)


def _times_a_number() -> Case:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((64, 64), np.float32)
    rivals = {"NumPy": lambda: Rival(np.multiply), "torch": lambda: Rival(peers.torch().mul, as_tensors)}
    return case_of(xk.binary.mul, [(x, number) for number in rng.random(4000).tolist()], rivals)


def cpu_cases() -> Iterator[tuple[str, Callable[[], Case]]]:
    where = np.moveaxis(np.mgrid[:32, :32][::-1] * 1.1 + 0.7, 0, -1).astype(np.float32, order="C")
    yield "compat.cv2.resize, RGB 40² to 32²", lambda: _like_opencv(lambda m, x: m.resize(x, (32, 32)))
    yield "compat.cv2.remap, RGB 40² to 32²", lambda: _like_opencv(lambda m, x, at: m.remap(x, at, None, 1), where)
    drop_ins = {
        "xt.interpolate, (1, 4, 16, 16) doubled": (
            lambda m, x: m.interpolate(x, scale_factor=2, mode="bilinear"),
            [(1, 4, 16, 16)],
        ),
        "xt.grid_sample, (1, 4, 24, 24)": (
            lambda m, x, grid: m.grid_sample(x, grid, align_corners=False),
            [(1, 4, 24, 24), (1, 24, 24, 2)],
        ),
    }
    for name, (call, shapes) in drop_ins.items():
        yield name, functools.partial(_like_torch, call, shapes, False)
        yield f"{name}, with gradients", functools.partial(_like_torch, call, shapes, True)
    yield "64² floats times a new number", _times_a_number
