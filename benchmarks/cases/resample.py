import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

import xkern as xk
from benchmarks import onednn, peers
from benchmarks.case import Case, Peer, Run, Sweep, Unavailable, on_gpu, tiny

FRAME, FEATURES = (1, 1080, 1920, 3), (8, 64, 64, 64)
MEAN, STD = np.array([123.675, 116.28, 103.53], np.float32), np.array([58.395, 57.12, 57.375], np.float32)
GPU_BATCH = 16  # times the CPU's, which fills a large GPU


class Problem(NamedTuple):
    shape: tuple[int, ...]
    size: tuple[int, ...]
    layout: str
    dtype: str = "float32"
    interpolation: str = "linear"


PROBLEMS = {
    "uint8 RGB, 1080p to 720p": Problem(FRAME, (720, 1280), "NHWC", "uint8"),
    "uint8 RGB, 540p to 1200×2000": Problem((1, 540, 960, 3), (1200, 2000), "NHWC", "uint8"),
    "uint8 RGB, 1080p to 720p, cubic": Problem(FRAME, (720, 1280), "NHWC", "uint8", "cubic"),
    "(8, 64, 64, 64) doubled, NCHW": Problem(FEATURES, (128, 128), "NCHW"),
    "(8, 64, 64, 64) doubled, NCHW, nearest": Problem(FEATURES, (128, 128), "NCHW", interpolation="nearest"),
    "(8, 64, 64, 64) doubled, NCHW, bfloat16": Problem(FEATURES, (128, 128), "NCHW", "bfloat16"),
    "(8, 64, 64, 64) doubled, NHWC": Problem(FEATURES, (128, 128), "NHWC"),
    "(8, 3, 720, 1280) to 224²": Problem((8, 3, 720, 1280), (224, 224), "NCHW"),
    "(1, 4, 64³) to 96³": Problem((1, 4, 64, 64, 64), (96, 96, 96), "NCDHW"),
}


def _random(shape: tuple[int, ...], dtype: str, device: str = "cpu") -> Any:
    rng = np.random.default_rng(0)
    if "int" in dtype:
        x = rng.integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    else:
        x = rng.standard_normal(shape, np.float32).astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
    return x if device == "cpu" else xk.to_device(x, device)


def _batched(shape: tuple[int, ...], device: str) -> tuple[int, ...]:
    return shape if device == "cpu" else on_gpu(shape, GPU_BATCH)


def _rows_read(source: int, size: int, interpolation: str) -> float:
    """The share of the rows that a plain shrink touches at all."""
    return min(1, {"nearest": 1, "linear": 2, "cubic": 4}[interpolation] * size / source)


def _in_torch(x: Any, layout: str) -> tuple[Any, Callable[[Any], Any]]:
    """The tensor with torch's axes, and the way back."""
    if layout == "NHWC":
        return peers.tensor(x).permute(0, 3, 1, 2), lambda result: result.permute(0, 2, 3, 1)
    return peers.tensor(x), lambda result: result


def _torch(x: Any, problem: Problem, wrap: Callable[[Any], Any] = lambda function: function) -> Peer:
    linear = ("bilinear", "trilinear")[len(problem.size) - 2]
    mode = {"nearest": "nearest-exact", "linear": linear, "cubic": "bicubic"}[problem.interpolation]
    (tensor, back), interpolate = _in_torch(x, problem.layout), peers.torch().nn.functional.interpolate

    def resize(tensor: Any) -> Any:
        if tensor.is_cuda and problem.dtype == "uint8":  # on a GPU it interpolates only floats
            return interpolate(tensor.float(), problem.size, mode=mode).round_().clamp_(0, 255).byte()
        return interpolate(tensor, problem.size, mode=mode)

    clips_between_passes = problem.dtype == "uint8" and mode == "bicubic" and not tensor.is_cuda
    return Peer(functools.partial(wrap(resize), tensor), None if clips_between_passes else back)


def _opencv(x: np.ndarray, problem: Problem) -> Peer:
    if len(problem.size) != 2 or problem.dtype == "bfloat16":
        raise Unavailable("it has no volumes and no bfloat16")
    cv2 = peers.opencv()
    flag = {"nearest": cv2.INTER_NEAREST_EXACT, "linear": cv2.INTER_LINEAR, "cubic": cv2.INTER_CUBIC}
    lead, trail = (x.shape[:1], x.shape[3:]) if problem.layout == "NHWC" else (x.shape[:2], ())
    images = x.reshape(-1, *x.shape[len(lead) :])

    def run() -> np.ndarray:
        result = np.empty((len(images), *problem.size, *trail), x.dtype)
        for image, slot in zip(images, result, strict=True):
            cv2.resize(image, problem.size[::-1], slot, interpolation=flag[problem.interpolation])
        return result.reshape(*lead, *problem.size, *trail)

    return Peer(run)


def _onnx(x: np.ndarray, problem: Problem, shape: tuple[int, ...]) -> Run:
    if problem.dtype == "bfloat16" or problem.interpolation == "cubic":
        raise Unavailable("it has no such kernel")
    inputs = [x, None, None, np.array(shape, np.int64)]
    return peers.onnx_node("Resize", inputs, mode=problem.interpolation, nearest_mode="round_prefer_ceil")


def _onednn(prepare: Callable[..., Run], x: np.ndarray, problem: Problem, ours: Callable[..., Any]) -> Peer:
    if problem.interpolation == "cubic":
        raise Unavailable("it has no cubic")
    run = prepare(x, problem.size, problem.interpolation, problem.layout)
    return Peer(run, ours=functools.partial(ours, out=run()))


def _forward(problem: Problem, device: str) -> Case:
    shape, size, layout, dtype, interpolation = problem = problem._replace(size=tiny(problem.size))
    x = _random(_batched(shape, device), dtype, device)
    ours = functools.partial(xk.resample, x, size, interpolation=interpolation, layout=layout)
    result = ours()
    rivals: dict[str, Any] = {"torch": lambda: _torch(x, problem)}
    if device == "cuda":
        rivals["torch.compile"] = lambda: _torch(x, problem, peers.compiled)
    else:
        rivals["OpenCV"] = lambda: _opencv(x, problem)
        rivals["oneDNN"] = lambda: _onednn(onednn.resample, x, problem, ours)
        rivals["ONNX Runtime"] = lambda: _onnx(x, problem, result.shape)
    traffic = int(x.nbytes * _rows_read(shape[layout.index("H")], size[-2], interpolation)) + result.nbytes
    return Case(ours, rivals, traffic, tolerance={"uint8": 1, "bfloat16": 2e-2}.get(dtype, 2e-4))


def _gradient(layout: str, device: str) -> Case:
    batch, channels, *size = _batched(FEATURES, device)
    doubled = [2 * n for n in size]
    grad = _random((batch, *doubled, channels) if layout == "NHWC" else (batch, channels, *doubled), "float32", device)
    ours = functools.partial(xk.resample_backward, grad, tuple(size), layout=layout)

    def torch() -> Peer:
        (tensor, back), backward = _in_torch(grad, layout), peers.torch().ops.aten.upsample_bilinear2d_backward
        return Peer(functools.partial(backward, tensor, doubled, [batch, channels, *size], False), back)

    rivals: dict[str, Any] = {"torch": torch}
    if device == "cpu":
        problem = Problem(grad.shape, tuple(size), layout)
        rivals["oneDNN"] = lambda: _onednn(onednn.resample_backward, grad, problem, ours)
    return Case(ours, rivals, grad.nbytes * 5 // 4)


def _preprocess(device: str) -> Case:
    """A photograph becomes the input of a classifier."""
    x, size = _random(_batched(FRAME, device), "uint8", device), tiny((224, 224))
    mean, std = MEAN[:, None, None], STD[:, None, None]
    normalise = [xk.post.binary("sub", mean.tolist()), xk.post.binary("div", std.tolist())]
    options = {"layout": "NHWC", "out_layout": "NCHW", "out_dtype": "float32", "post_ops": normalise}

    def torch() -> Run:
        tensor, interpolate = _in_torch(x, "NHWC")[0], peers.torch().nn.functional.interpolate
        shift, divisor = (peers.tensor(each).to(tensor.device) for each in (mean, std))

        def run() -> Any:
            small = interpolate(tensor.float() if tensor.is_cuda else tensor, size, mode="bilinear", antialias=True)
            return small.contiguous().float().sub_(shift).div_(divisor)

        return run

    def pillow() -> Run:
        from PIL import Image

        image = Image.fromarray(x[0])
        return lambda: ((np.asarray(image.resize(size, Image.Resampling.BILINEAR)).transpose(2, 0, 1) - mean) / std)[
            None
        ]

    rivals = {"torch": torch, **({"Pillow": pillow} if device == "cpu" else {})}
    ours = functools.partial(xk.resample, x, size, antialias=True, **options)
    return Case(ours, rivals, x.nbytes + len(x) * 3 * 224 * 224 * 4, tolerance=3e-2)  # the peers round to levels


def _cases(device: str) -> Iterator[tuple[str, Callable[[], Case]]]:
    for name, problem in PROBLEMS.items():
        yield name, functools.partial(_forward, problem, device)
    for layout in ("NCHW", "NHWC"):
        yield f"gradient of doubling, {layout}", functools.partial(_gradient, layout, device)
    yield "antialiased 1080p to 224², normalised to CHW", functools.partial(_preprocess, device)


def cpu_cases() -> Iterator[tuple[str, Callable[[], Case]]]:
    return _cases("cpu")


def gpu_cases() -> Iterator[tuple[str, Callable[[], Case]]]:
    return _cases("cuda")


def _point(
    shape: tuple[int, ...], size: tuple[int, ...], dtype: str = "float32", backward: bool = False, **options: Any
) -> Callable[[], tuple[Run, int]]:
    """The work is the elements of the input and of the result."""

    def build() -> tuple[Run, int]:
        x, function = _random(shape, dtype), xk.resample_backward if backward else xk.resample
        out = function(x, size, **options)
        return functools.partial(function, x, size, out=out, **options), x.size + out.size

    return build


def sweeps() -> Iterator[Sweep]:
    counts, sides = (1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 24, 31, 32, 33, 48, 64), (5, 7, 9, 14, 19, 28, 41, 63, 129, 301)
    for dtype in ("float32", "uint8"):
        for rule, size in (("linear", (150, 197)), ("nearest", (150, 197)), ("area", (23, 31))):
            options = {"layout": "NHWC", "interpolation": rule}
            points = {str(c): _point((64 // c, 101, 131, c), size, dtype, **options) for c in counts}
            yield Sweep(f"{dtype} NHWC {rule}, by channels", points)
        points = {str(s): _point((3, 100_000 // s**2, s, s), (2 * s, 2 * s), dtype) for s in sides}
        yield Sweep(f"{dtype} NCHW doubled, by side", points)
    factors = (0.05, 0.11, 0.2, 0.33, 0.5, 0.6, 0.75, 0.97, 1.1, 1.5, 2, 3.3)
    sizes = {str(factor): (int(401 * factor), int(601 * factor)) for factor in factors}
    for name, shape, dtype in (("NCHW", (1, 3, 401, 601), "float32"), ("NHWC", (1, 401, 601, 3), "uint8")):
        for rule in ({"interpolation": "linear"}, {"interpolation": "cubic"}, {"antialias": True}, {"backward": True}):
            points = {label: _point(shape, size, dtype, layout=name, **rule) for label, size in sizes.items()}
            yield Sweep(f"{dtype} {name} {rule}, by factor", points)
    types = ("uint8", "int8", "int16", "uint16", "float16", "bfloat16", "int32", "float32", "float64")
    yield Sweep("by type", {dtype: _point((2, 8, 121, 161), (200, 301), dtype) for dtype in types})
    for channels in (3, 32):
        shapes = {"NCHW": (channels, 91, 121), "NHWC": (91, 121, channels), "nChw8c": (-(-channels // 8), 91, 121, 8)}
        points = {
            f"{a}>{b}": _point((64 // channels, *shape), (130, 171), layout=a, out_layout=b, channels=channels)
            for a, shape in shapes.items()
            for b in shapes
        }
        yield Sweep(f"{channels} channels, by layouts", points)
