"""How long a new formula takes to compile, in xkern and in torch.compile, from empty caches."""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from typing import Any

NAMES = ("SwiGLU", "GELU of a bias, and a residual", "snake, NCHW")


def _first_calls(function: Callable[..., Any], inputs: list[Any], torch: Any) -> tuple[float, float]:
    """Of the formula, and of its gradients."""
    start = time.perf_counter()
    result = function(*inputs)
    middle = time.perf_counter()
    torch.autograd.grad(result, inputs, torch.ones_like(result))
    return middle - start, time.perf_counter() - middle


def main(with_peer: bool) -> None:
    import torch

    import xkern as xk
    import xkern.torch as xt
    from benchmarks.cases.fuse import PROBLEMS, TorchFunctions

    def measure(formula: Callable[..., Any], *shapes: tuple[int, ...]) -> list[float]:
        inputs, functions = [torch.rand(shape, requires_grad=True) for shape in shapes], TorchFunctions(torch)
        times = _first_calls(xt.fuse(lambda x, y, b: formula(xk.math, x, y, b)), inputs, torch)
        theirs = torch.compile(lambda x, y, b: formula(functions, x, y, b), fullgraph=True, dynamic=False)
        return [*times, *(_first_calls(theirs, inputs, torch) if with_peer else ())]

    for problem in (PROBLEMS[NAMES[0]], PROBLEMS[NAMES[-1]]):  # loads the compilers, and the loops around any formula
        measure(lambda m, x, y, b: x * b - y, problem.shape, problem.shape, problem.broadcast)
    print("| Formula | xkern | its gradients | `torch.compile` | its gradients |")
    for name in NAMES:
        formula, shape, broadcast, *_ = PROBLEMS[name]
        print(
            "|", " | ".join([name, *[f"{x:.2f}" for x in measure(formula, shape, shape, broadcast)]]), "|", flush=True
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.compile_times", description=__doc__)
    parser.add_argument("--no-peers", action="store_true", help="time only xkern")
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(XKERN_CACHE_DIR=f"{folder}/xkern", TORCHINDUCTOR_CACHE_DIR=f"{folder}/torch")
        main(not parser.parse_args().no_peers)
