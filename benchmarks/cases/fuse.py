"""Formulas of three arrays, one of them broadcast. Those with gradients go through xkern.torch, as a training step."""

import functools
import importlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import xkern as xk
from benchmarks import peers
from benchmarks.case import Case, Run, on_gpu, tiny

GPU_BATCH = 8  # times the CPU's
TOKENS, FEATURES, PIXELS = (4096, 1024), (16, 64, 56, 56), (4, 360, 640, 3)


class Problem(NamedTuple):
    formula: Callable[..., Any]  # takes xkern.math or torch's namesakes, two whole arrays, and the broadcast one
    shape: tuple[int, ...]
    broadcast: tuple[int, ...]
    in_numexpr: str | None = None
    dtype: str = "float32"


def _swiglu(m: Any, x: Any, y: Any, b: Any) -> Any:
    return m.silu(x + b) * y


def _huber(m: Any, x: Any, y: Any, b: Any) -> Any:
    gap = abs(x - y)
    return b * m.where(gap < 1, 0.5 * gap * gap, gap - 0.5)


PROBLEMS = {
    "SwiGLU": Problem(_swiglu, TOKENS, (1024,), "(x + b) / (1 + exp(-(x + b))) * y"),
    "SwiGLU, bfloat16": Problem(_swiglu, TOKENS, (1024,), dtype="bfloat16"),
    "SwiGLU, 96 tokens": Problem(_swiglu, (96, 1024), (1024,), "(x + b) / (1 + exp(-(x + b))) * y"),
    "GELU of a bias, and a residual": Problem(lambda m, x, y, b: m.gelu(x + b) + y, TOKENS, (1024,)),
    "gated tanh, NCHW": Problem(
        lambda m, x, y, b: m.tanh(x + b) * m.sigmoid(y), FEATURES, (64, 1, 1), "tanh(x + b) / (1 + exp(-y))"
    ),
    "snake, NCHW": Problem(lambda m, x, y, b: y + m.sin(b * x) ** 2 / b, FEATURES, (64, 1, 1), "y + sin(b * x)**2 / b"),
    "Huber loss, weighted RGB": Problem(
        _huber, PIXELS, (3,), "b * where(abs(x - y) < 1, (x - y)**2 / 2, abs(x - y) - 1 / 2)"
    ),
}


class TorchFunctions:
    """torch's functions under the names of xkern.math."""

    def __init__(self, torch: Any) -> None:
        self.silu, self.gelu = torch.nn.functional.silu, torch.nn.functional.gelu
        self.tanh, self.sigmoid, self.sin, self.where = torch.tanh, torch.sigmoid, torch.sin, torch.where


def _case(problem: Problem, device: str, with_gradients: bool) -> Case:
    rng, shape = np.random.default_rng(0), problem.shape if device == "cpu" else on_gpu(problem.shape, GPU_BATCH)
    x, y, upstream = (rng.standard_normal(shape, np.float32) for _ in range(3))
    given = x, y, 0.5 + rng.random(tiny(problem.broadcast), np.float32), upstream
    *arrays, upstream = (xk.to_device(each.astype(problem.dtype), device) for each in given)
    fused = xk.fuse(lambda x, y, b: problem.formula(xk.math, x, y, b))

    def on_tensors(function: Callable[..., Any]) -> Run:
        inputs, seed = [peers.tensor(each).requires_grad_(with_gradients) for each in arrays], peers.tensor(upstream)
        gradients = peers.torch().autograd.grad

        def step() -> tuple[Any, ...]:
            result = function(*inputs)
            return result, *gradients(result, inputs, seed)

        return step if with_gradients else functools.partial(function, *inputs)

    def in_torch() -> Callable[..., Any]:
        functions = TorchFunctions(peers.torch())
        return lambda x, y, b: problem.formula(functions, x, y, b)

    rivals = {"torch": lambda: on_tensors(in_torch()), "torch.compile": lambda: on_tensors(peers.compiled(in_torch()))}
    tolerance = 2e-2 if problem.dtype == "bfloat16" else 1e-4
    if with_gradients:
        ours = on_tensors(importlib.import_module("xkern.torch").fuse(fused))
        return Case(ours, rivals, 8 * upstream.nbytes, tolerance=tolerance)
    if problem.in_numexpr and device == "cpu":
        named = dict(zip("xyb", arrays, strict=True))
        rivals["numexpr"] = lambda: functools.partial(peers.numexpr().evaluate, problem.in_numexpr, named)
    return Case(functools.partial(fused, *arrays), rivals, 3 * upstream.nbytes, tolerance=tolerance)


def _cases(device: str) -> Iterator[tuple[str, Callable[[], Case]]]:
    for name, problem in PROBLEMS.items():
        yield name, functools.partial(_case, problem, device, False)
        yield f"{name}, with gradients", functools.partial(_case, problem, device, True)


cpu_cases, gpu_cases = functools.partial(_cases, "cpu"), functools.partial(_cases, "cuda")
