"""One forward and backward pass of each family through xkern.torch, beside torch's own."""

import functools
import importlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import xkern as xk
from benchmarks import peers
from benchmarks.case import Case, Run, on_gpu

GPU_BATCH = 4  # times the CPU's


class Problem(NamedTuple):
    shapes: list[tuple[int, ...]]  # of the inputs, which all get a gradient
    ours: Callable[..., Any]  # takes xkern.torch and the inputs
    theirs: Callable[..., Any] | None = None  # takes torch.nn.functional, which by default `ours` takes too
    batched: int = 1  # how many of the inputs have the batch


def _unfold_and_multiply(functional: Any, x: Any, weight: Any) -> Any:
    _, height, width, _, taps, _, outputs = weight.shape
    patches = functional.unfold(x, taps).permute(2, 0, 1).contiguous()
    products = patches.bmm(weight.view(height * width, -1, outputs))
    return products.permute(1, 2, 0).reshape(len(x), outputs, height, width)


PROBLEMS = {
    "elemwise: fuse_add_h_swish, bias": Problem(
        [(16, 64, 56, 56), (64, 1, 1)],
        lambda xt, a, b: xt.elemwise("fuse_add_h_swish", a, b),
        lambda functional, a, b: functional.hardswish(a + b),
    ),
    "elemwise: fuse_add_tanh, bias": Problem(
        [(16, 64, 56, 56), (64, 1, 1)],
        lambda xt, a, b: xt.elemwise("fuse_add_tanh", a, b),
        lambda functional, a, b: (a + b).tanh_(),
    ),
    "remap: grid_sample, smooth flow": Problem(
        [(8, 32, 128, 128), (8, 128, 128, 2)], lambda m, x, grid: m.grid_sample(x, grid, align_corners=False), batched=2
    ),
    "resample: interpolate, bilinear, doubled": Problem(
        [(8, 64, 64, 64)], lambda m, x: m.interpolate(x, scale_factor=2, mode="bilinear")
    ),
    "lrn: local_response_norm, size 5": Problem([(16, 96, 55, 55)], lambda m, x: m.local_response_norm(x, 5, 0.1)),
    "group_local: 16 → 16, 25², 5×5, batch 32": Problem(
        [(32, 16, 25, 25), (1, 21, 21, 16, 5, 5, 16)], lambda xt, x, w: xt.group_local(x, w), _unfold_and_multiply
    ),
}


def _smooth_grid(torch: Any, like: Any) -> Any:
    """Its positions keep clear of whole pixels, where rounding would decide which slope is taken."""
    side = like.shape[1]
    places = torch.arange(side, device=like.device)
    columns, rows = torch.meshgrid(places, places, indexing="xy")
    pixels = torch.stack([columns + 4 * (rows / 17).sin(), rows + 4 * (columns / 23).cos()], dim=-1)
    return ((2 * ((pixels * 8).floor() + 0.5) / 8 + 1) / side - 1).expand_as(like).contiguous()


def _case(problem: Problem, device: str) -> Case:
    torch, xt = peers.torch(), importlib.import_module("xkern.torch")
    torch.manual_seed(0)
    factors = [GPU_BATCH if device == "cuda" and i < problem.batched else 1 for i in range(len(problem.shapes))]
    shapes = [on_gpu(shape, factor) for factor, shape in zip(factors, problem.shapes, strict=True)]
    if len(shapes[-1]) == 7:  # a weight, which must go on fitting the input in a rehearsal
        shapes[1] = xk.group_local_weight_shape(shapes[0], shapes[1][-1], shapes[1][4:6])
    inputs = [torch.randn(shape, device=peers.device(device)) for shape in shapes]
    if problem.batched == 2:
        inputs[1] = _smooth_grid(torch, inputs[1])
    upstream = torch.randn_like(problem.ours(xt, *inputs))
    inputs = [each.requires_grad_() for each in inputs]

    def step(forward: Callable[..., Any]) -> Run:
        def run() -> tuple[Any, ...]:
            y = forward(*inputs)
            return y, *torch.autograd.grad(y, inputs, upstream)

        return run

    theirs = functools.partial(problem.theirs or problem.ours, torch.nn.functional)
    rivals = {"torch": lambda: step(theirs)}
    if device == "cuda":
        rivals["torch.compile"] = lambda: step(peers.compiled(lambda *tensors: theirs(*tensors)))
    traffic = 2 * upstream.nbytes + 2 * sum(each.nbytes for each in inputs)
    return Case(step(functools.partial(problem.ours, xt)), rivals, traffic, tolerance=1e-4)


def cpu_cases() -> Iterator[tuple[str, Callable[[], Case]]]:
    for name, problem in PROBLEMS.items():
        yield name, functools.partial(_case, problem, "cpu")


def gpu_cases() -> Iterator[tuple[str, Callable[[], Case]]]:
    for name, problem in PROBLEMS.items():
        yield name, functools.partial(_case, problem, "cuda")
