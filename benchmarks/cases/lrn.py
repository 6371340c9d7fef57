import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

import xkern as xk
from benchmarks import onednn, peers
from benchmarks.case import Case, Peer, Run, Sweep, on_gpu

SHAPE = (16, 96, 55, 55)
GPU_BATCH = 8  # times the CPU's, which fills a large GPU
ALPHA, K = 0.1, 2.0  # an alpha large enough for the check to notice a wrong window


class Problem(NamedTuple):
    layout: str = "NCHW"
    size: int = 5
    beta: float = 0.75
    mode: str = "across"
    backward: bool = False


PROBLEMS = {
    "size 5, NCHW": Problem(),
    "size 5, NHWC": Problem("NHWC"),
    "size 5, nChw8c": Problem("nChw8c"),
    "size 7, beta 0.6, NCHW": Problem(size=7, beta=0.6),
    "within, size 3, NCHW": Problem(size=3, mode="within"),
    "gradient, size 5, NCHW": Problem(backward=True),
    "gradient, size 5, nChw8c": Problem("nChw8c", backward=True),
}


def _random(shape: tuple[int, ...], dtype: str = "float32", seed: int = 0) -> np.ndarray:
    values = np.random.default_rng(seed).standard_normal(shape, np.float32)
    return values.astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)


def _with_torch(problem: Problem) -> Callable[[Any], Any]:
    """torch has no blocked layout, so it is given NCHW in its place, and the conversion is not timed."""
    functional, size, beta = peers.torch().nn.functional, problem.size, problem.beta
    if problem.mode == "within":
        return lambda x: x * (K + ALPHA * functional.avg_pool2d(x * x, size, 1, size // 2)) ** -beta
    return lambda x: functional.local_response_norm(x, size, ALPHA, beta, K)


def _case(problem: Problem, device: str) -> Case:
    layout, size, beta, mode, backward = problem
    shape = SHAPE if device == "cpu" else on_gpu(SHAPE, GPU_BATCH)
    planar = [_random(shape, seed=seed) for seed in range(1 + backward)]
    planar = planar if device == "cpu" else [xk.to_device(each, device) for each in planar]
    inputs = [xk.reorder(each, "NCHW", layout) for each in planar]
    function = xk.lrn_backward if backward else xk.lrn
    ours = functools.partial(function, *inputs, size, alpha=ALPHA, beta=beta, k=K, mode=mode, layout=layout)

    def torch(wrap: Callable[[Any], Any] = lambda function: function) -> Peer:
        forward = wrap(_with_torch(problem))
        x = peers.tensor(inputs[0]).permute(0, 3, 1, 2) if layout == "NHWC" else peers.tensor(planar[0])
        run = functools.partial(forward, x)
        if backward:  # the forward pass is not timed, though xkern's gradient does all of its work again
            y = forward(x.requires_grad_())
            run = functools.partial(peers.torch().autograd.grad, y, x, peers.tensor(planar[1]), retain_graph=True)
        return Peer(run, lambda result: xk.reorder(result[0] if backward else result, "NCHW", layout))

    def with_onednn() -> Peer:
        run = (onednn.lrn_backward if backward else onednn.lrn)(*inputs, size, ALPHA, beta, K, mode, layout)
        return Peer(run, ours=functools.partial(ours, out=np.empty_like(inputs[0])))

    rivals: dict[str, Any] = {"torch": torch}
    if device == "cuda":
        rivals["torch.compile"] = lambda: torch(peers.compiled)
    else:
        rivals["oneDNN"] = with_onednn
        if (layout, mode, backward) == ("NCHW", "across", False):
            rivals["ONNX Runtime"] = lambda: peers.onnx_node("LRN", inputs, size=size, alpha=ALPHA, beta=beta, bias=K)
    return Case(ours, rivals, (2 + backward) * inputs[0].nbytes)


def cpu_cases() -> Iterator[tuple[str, Callable[[], Case]]]:
    for name, problem in PROBLEMS.items():
        yield name, functools.partial(_case, problem, "cpu")


def gpu_cases() -> Iterator[tuple[str, Callable[[], Case]]]:
    for name, problem in PROBLEMS.items():
        yield name, functools.partial(_case, problem, "cuda")


def _point(
    image: tuple[int, ...], layout: str, backward: bool, dtype: str = "float32", in_place: bool = False, **options: Any
) -> Callable[[], tuple[Run, int]]:
    """About a million elements in images of shape (C, ...). The work is the result's elements, padding included."""

    def build() -> tuple[Run, int]:
        planar = _random((max(1, (1 << 20) // math.prod(image)), *image), dtype)
        x = xk.reorder(planar, "NC" + "DHW"[4 - len(image) :], layout)
        inputs, out = (x, x.copy())[: 1 + backward], x if in_place else np.empty_like(x)
        function = xk.lrn_backward if backward else xk.lrn
        return functools.partial(function, *inputs, layout=layout, channels=image[0], out=out, **options), x.size

    return build


def sweeps() -> Iterator[Sweep]:
    channels, sides = (1, 2, 3, 4, 7, 8, 13, 16, 33, 64, 300), (1, 2, 3, 5, 7, 13, 15, 16, 27, 56, 113, 300)
    sizes, types = (1, 2, 3, 5, 9, 15, 25, 41, 63, 65, 129, 10**30), ("float16", "bfloat16", "float32", "float64")
    for backward, mode in ((False, "across"), (True, "across"), (False, "within"), (True, "within")):
        point = functools.partial(_point, backward=backward, mode=mode)
        for layout in ("NCHW", "NHWC", "nChw8c"):
            name = f"{'gradient' if backward else 'forward'} {mode} {layout}"
            yield Sweep(f"{name}, by C", {str(c): point((c, 45, 45), layout) for c in channels})
            yield Sweep(f"{name}, by side", {str(side): point((24, side, side), layout) for side in sides})
            yield Sweep(f"{name}, by window", {f"{n:g}": point((96, 70, 70), layout, size=n) for n in sizes})
        name, image = f"{'gradient' if backward else 'forward'} {mode}", (48, 45, 45)
        layouts = ("NCHW", "NHWC", "nChw8c", "nChw16c", "NHWCD4")
        yield Sweep(f"{name}, by layout", {layout: point(image, layout) for layout in layouts})
        yield Sweep(f"{name}, by type", {dtype: point(image, "NCHW", dtype=dtype) for dtype in types})
        yield Sweep(f"{name}, by beta", {str(beta): point(image, "NCHW", beta=beta) for beta in (0.5, 0.6, 0.75, 1)})
        yield Sweep(f"{name}, in place", {str(flag): point(image, "NCHW", in_place=flag) for flag in (False, True)})
        ranks = {"NCW": (16, 32768), "NCHW": (16, 181, 181), "NCDHW": (16, 32, 32, 32), "NDHWC": (16, 32, 32, 32)}
        yield Sweep(f"{name}, by rank", {layout: point(image, layout) for layout, image in ranks.items()})
