import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

import xkern as xk
from benchmarks import peers
from benchmarks.case import Case, Run, Sweep, tiny

GPU_BATCH = 4  # times the CPU's, but a batch of one stays so and gets a larger image
PASSES = ("forward", "data gradient", "weight gradient")


class Problem(NamedTuple):
    batch: int = 32
    groups: int = 1
    inputs: int = 16  # channels per group
    outputs: int = 16
    side: int = 25
    taps: int = 5
    dtype: str = "float32"
    stride: int = 1
    padding: int = 0
    dilation: int = 1


PROBLEMS = {
    **{f"16 → 16, 25², 5×5, batch 32, {name}": (Problem(), name) for name in PASSES},
    "16 → 16, 25², 5×5, batch 1": (Problem(batch=1), "forward"),
    "4 groups of 16 → 16, 16², 3×3, batch 64": (Problem(batch=64, groups=4, side=16, taps=3), "forward"),
    "32 groups of 1 → 1, 32², 3×3, batch 32": (Problem(groups=32, inputs=1, outputs=1, side=32, taps=3), "forward"),
}


def _prepare(problem: Problem, name: str, device: str = "cpu") -> tuple[Run, Any, Any, Any]:
    """The call, and its source, weight and output gradient."""
    batch, groups, inputs, outputs, side, taps, dtype, *steps = problem
    options = dict(zip(("stride", "padding", "dilation"), steps, strict=True))
    src_shape = (batch, groups * inputs, side, side)
    weight_shape = xk.group_local_weight_shape(src_shape, groups * outputs, taps, groups=groups, **options)
    rng, kind = np.random.default_rng(0), ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype
    shapes = src_shape, weight_shape, (batch, groups * outputs, *weight_shape[1:3])
    arrays = [(rng.random(shape, np.float32) - 0.5).astype(kind) for shape in shapes]
    x, w, dy = arrays if device == "cpu" else (xk.to_device(array, device) for array in arrays)
    run = {
        "forward": functools.partial(xk.group_local, x, w, **options),
        "data gradient": functools.partial(xk.group_local_backward_data, w, dy, src_shape, **options),
        "weight gradient": functools.partial(xk.group_local_backward_weight, x, dy, weight_shape, **options),
    }[name]
    return run, x, w, dy


def _with_torch(problem: Problem, name: str, arrays: tuple[Any, ...], by_views: bool) -> Run:
    """One batched product over all positions. `Tensor.unfold` makes views, and so one copy less than `F.unfold`."""
    torch = peers.torch()
    x, w, dy = map(peers.tensor, arrays)
    batch, groups, inputs, outputs, side, taps = problem[:6]
    positions, filters = math.prod(w.shape[1:3]), w.view(-1, inputs * taps * taps, outputs)

    def by_position(y: Any) -> Any:
        return y.view(batch, groups, -1, positions).permute(1, 3, 0, 2).reshape(groups * positions, batch, -1)

    def by_image(y: Any) -> Any:
        return y.view(groups, positions, batch, -1).permute(2, 0, 3, 1).reshape(batch, -1, positions)

    def patches() -> Any:
        if not by_views:
            return by_position(torch.nn.functional.unfold(x, taps)).contiguous()
        windows = x.view(batch, groups, inputs, side, side).unfold(3, taps, 1).unfold(4, taps, 1)
        return windows.permute(1, 3, 4, 0, 2, 5, 6).reshape(groups * positions, batch, -1)

    return {
        "forward": lambda: by_image(torch.bmm(patches(), filters)).view(dy.shape).contiguous(),
        "data gradient": lambda: torch.nn.functional.fold(
            by_image(torch.bmm(by_position(dy).contiguous(), filters.mT)), side, taps
        ),
        "weight gradient": lambda: torch.bmm(patches().mT, by_position(dy).contiguous()).view(w.shape),
    }[name]


def _case(problem: Problem, name: str, device: str) -> Case:
    if device == "cuda":
        larger = {"side": 3 * problem.side} if problem.batch == 1 else {"batch": GPU_BATCH * problem.batch}
        problem = problem._replace(**larger)
        batch, side = tiny((problem.batch, problem.side))
        problem = problem._replace(batch=batch, side=side)
    run, *arrays = _prepare(problem, name, device)
    rivals = {"torch F.unfold + bmm": functools.partial(_with_torch, problem, name, arrays, False)}
    if name != "data gradient":
        rivals["torch Tensor.unfold + bmm"] = functools.partial(_with_torch, problem, name, arrays, True)
    return Case(run, rivals, sum(array.nbytes for array in arrays), flops=2 * problem.batch * arrays[1].size)


def cpu_cases() -> Iterator[tuple[str, Callable[[], Case]]]:
    for label, (problem, name) in PROBLEMS.items():
        yield label, functools.partial(_case, problem, name, "cpu")


def gpu_cases() -> Iterator[tuple[str, Callable[[], Case]]]:
    for label, (problem, name) in PROBLEMS.items():
        yield label, functools.partial(_case, problem, name, "cuda")


def _point(problem: Problem, name: str) -> tuple[Run, int]:
    """The work is the multiply-adds, and 8 more for each element of memory, which takes about as long to move."""
    run, x, w, dy = _prepare(problem, name)
    return run, problem.batch * w.size + 8 * (x.size + w.size + dy.size)


def sweeps() -> Iterator[Sweep]:
    dense, thin = Problem(side=19, taps=3), Problem(groups=32, inputs=1, outputs=1, side=32, taps=3)
    counts = (1, 2, 3, 4, 5, 7, 8, 9, 12, 16, 17, 24, 33, 64)
    varied: list[tuple[str, Problem, str, tuple[Any, ...]]] = [
        ("", Problem(), "batch", (*counts, 130)),
        ("depthwise, ", thin._replace(side=63), "batch", counts),
        ("", dense._replace(side=37), "inputs", counts),
        ("", dense._replace(side=37), "outputs", counts),
        ("batch 1, ", dense._replace(batch=1, side=61), "outputs", counts),
        ("", dense._replace(groups=8), "side", (3, 4, 5, 7, 10, 13, 19, 32, 33)),
        ("", Problem(), "taps", (1, 2, 3, 5, 7)),
        ("", dense._replace(side=49), "stride", (1, 2, 3, 4)),
        ("", dense._replace(side=49), "dilation", (1, 2, 4, 8, 16)),
        ("", dense, "padding", (0, 1, 2)),
        ("", Problem(), "dtype", ("float16", "bfloat16", "float32", "float64")),
    ]
    for name in PASSES:
        for label, base, field, values in varied:
            points = {str(value): functools.partial(_point, base._replace(**{field: value}), name) for value in values}
            yield Sweep(f"{name}, {label}by {field}", points)
