import functools
import importlib
from collections.abc import Callable, Iterator
from typing import Any

import ml_dtypes
import numpy as np

import xkern as xk
from benchmarks import peers
from benchmarks.case import Case, Peer, Run, Sweep, Unavailable, on_gpu, tiny

FRAME, FEATURES, VOLUME = (1080, 1920), (8, 32, 128, 128), (1, 2, 96, 96, 96)
GPU_BATCH = 16  # times the CPU's, which fills a large GPU


def _random(shape: tuple[int, ...], dtype: str, seed: int = 0) -> np.ndarray:
    rng = np.random.default_rng(seed)
    if "int" in dtype:
        return rng.integers(0, 128 if dtype == "int8" else 256, shape, dtype)
    return rng.standard_normal(shape, np.float32).astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)


def _pixels(size: tuple[int, ...]) -> np.ndarray:
    return np.moveaxis(np.indices(size, np.float32)[::-1], 0, -1).copy()


def _lens(size: tuple[int, int]) -> np.ndarray:
    """The map that undoes barrel distortion."""
    centre, focal = np.float32(size[::-1]) / 2, np.float32(0.73 * size[1])
    rays = (_pixels(size) - centre) / focal
    radius2 = (rays * rays).sum(axis=-1, keepdims=True)
    return rays * (1 - 0.25 * radius2 + 0.08 * radius2**2) * focal + centre


def _flow(images: int, size: tuple[int, ...]) -> np.ndarray:
    """Positions up to 3 pixels from the output's own, by smooth waves that differ from image to image."""
    rng, pixels, rank = np.random.default_rng(2), _pixels(size), len(size)
    waves = [pixels @ rng.uniform(-0.06, 0.06, (rank, rank)) + rng.uniform(0, 7, rank) for _ in range(images)]
    return (pixels + 3 * np.sin(waves)).astype(np.float32)


def _normalized(points: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    return ((2 * points.astype(np.float64) + 1) / size[::-1] - 1).astype(np.float32)


def _placed(device: str, *arrays: np.ndarray) -> list[Any]:
    return [array if device == "cpu" else xk.to_device(array, device) for array in arrays]


def _grid_sample(mode: str = "bilinear") -> Callable[[Any, Any], Any]:
    """torch is set up here: inside a compiled function, that would break the graph."""
    sample = peers.torch().nn.functional.grid_sample
    return lambda x, grid: sample(x, grid, mode=mode, padding_mode="border", align_corners=False)


def _onnx(x: np.ndarray, grid: np.ndarray, mode: str = "linear") -> Run:
    return peers.onnx_node("GridSample", [np.ascontiguousarray(x), grid], 2, mode=mode, padding_mode="border")


def _map_coordinates(planes: Any, points: Any, order: int) -> Peer:
    """One call for all planes: it takes a coordinate for each axis of each element."""
    cupy, ndimage = importlib.import_module("cupy"), importlib.import_module("cupyx.scipy.ndimage")
    leading = cupy.indices(planes.shape, np.float32)[:2]
    spatial = [cupy.broadcast_to(points[:, None, ..., i], planes.shape) for i in reversed(range(points.shape[-1]))]
    coordinates = cupy.stack([*leading, *spatial])
    return Peer(functools.partial(ndimage.map_coordinates, planes, coordinates, order=order, mode="nearest"), None)


def _undistort(dtype: str, channels: int, interpolation: str, device: str) -> Case:
    size = tiny(FRAME)
    (batch,), lens = (1,) if device == "cpu" else on_gpu((1,), GPU_BATCH), _lens(size)
    frames, points, grid = _placed(device, _random((batch, *size, channels), dtype), lens, _normalized(lens, size))
    # Normalized coordinates lose digits, which moves some nearest pixels, and some steep edges by a level.
    checked = None if interpolation == "nearest" else lambda result: result

    def opencv(split: bool) -> Peer:
        cv2 = peers.opencv()
        maps = (lens[..., 0].copy(), lens[..., 1].copy()) if split else (lens, None)
        flag = getattr(cv2, f"INTER_{interpolation.upper()}")
        run = functools.partial(cv2.remap, frames[0], *maps, flag, borderMode=cv2.BORDER_REPLICATE)
        return Peer(run, lambda result: result.reshape(frames.shape))

    def torch(wrap: Callable[[Any], Any] = lambda function: function) -> Peer:
        """It samples only floats."""
        sample = _grid_sample("nearest" if interpolation == "nearest" else "bilinear")

        def warp(x: Any, at: Any) -> Any:
            sampled = sample(x.permute(0, 3, 1, 2).float(), at).permute(0, 2, 3, 1)
            return sampled if dtype == "float32" else sampled.add_(0.5).to(x.dtype)

        grids = peers.tensor(grid).expand(batch, -1, -1, -1)
        return Peer(functools.partial(wrap(warp), peers.tensor(frames), grids), checked)

    def onnx() -> Peer:
        if dtype != "float32":
            raise Unavailable("it samples only floats")
        return Peer(_onnx(frames.transpose(0, 3, 1, 2), grid[None]), lambda result: result.transpose(0, 2, 3, 1))

    rivals: dict[str, Any] = {"torch": torch}
    if device == "cpu":
        rivals |= {"OpenCV": lambda: opencv(False), "OpenCV, two maps": lambda: opencv(True), "ONNX Runtime": onnx}
    else:
        rivals["torch.compile"] = lambda: torch(peers.compiled)
        order = int(interpolation == "linear")
        rivals["cupyx"] = lambda: _map_coordinates(frames.transpose(0, 3, 1, 2).copy(), points[None], order)
    run = functools.partial(xk.remap, frames, points, interpolation=interpolation, layout="NHWC")
    return Case(run, rivals, 2 * frames.nbytes + lens.nbytes, tolerance=1 if dtype == "uint8" else 5e-4)


def _features(shape: tuple[int, ...], dtype: str, channels_last: bool, device: str) -> list[Any]:
    """A source and an upstream gradient with the axes of NCHW, a flow as a normalized grid, and the flow in pixels."""
    shape = shape if device == "cpu" else on_gpu(shape, GPU_BATCH)
    stored = (shape[0], *shape[2:], shape[1]) if channels_last else shape
    points = _flow(shape[0], shape[2:])
    *images, grid, points = _placed(
        device, _random(stored, dtype), _random(stored, dtype, 1), _normalized(points, shape[2:]), points
    )
    return [*(image.transpose(0, 3, 1, 2) if channels_last else image for image in images), grid, points]


def _warp(shape: tuple[int, ...], dtype: str, channels_last: bool, device: str) -> Case:
    x, _, grid, points = _features(shape, dtype, channels_last, device)

    def torch(wrap: Callable[[Any], Any] = lambda function: function) -> Peer:
        """Its grid must have the data's type, in which float16 is too coarse to agree."""
        tensor = peers.tensor(x)
        run = functools.partial(wrap(_grid_sample()), tensor, peers.tensor(grid).to(tensor.dtype))
        return Peer(run) if dtype == "float32" else Peer(run, None)

    def widened() -> Run:
        tensor, at, sample = peers.tensor(x), peers.tensor(grid), _grid_sample()
        return lambda: sample(tensor.float(), at).to(tensor.dtype)

    def opencv() -> Peer:
        """Image by image, or plane by plane. It is approximate on images with many channels."""
        if dtype != "float32" or len(shape) > 4:
            raise Unavailable("it takes neither float16 nor volumes")
        cv2, result = peers.opencv(), np.empty_like(x)
        pairs = [(x[n].transpose(1, 2, 0), result[n].transpose(1, 2, 0), n) for n in range(len(x))]
        pairs = pairs if channels_last else [(x[i], result[i], i[0]) for i in np.ndindex(shape[:2])]

        def run() -> np.ndarray:
            for image, target, n in pairs:
                cv2.remap(image, points[n], None, cv2.INTER_LINEAR, target, cv2.BORDER_REPLICATE)
            return result

        with_out = functools.partial(xk.remap, x, grid, coordinates="normalized", out=np.empty_like(x))
        return Peer(run, None, with_out) if channels_last else Peer(run, ours=with_out)

    rivals: dict[str, Any] = {"torch": torch} if dtype == "float32" else {"torch": torch, "torch, widened": widened}
    if device == "cpu":
        rivals["OpenCV"] = opencv
        if dtype == "float32":
            rivals["ONNX Runtime"] = lambda: _onnx(x, grid)
    else:
        rivals["torch.compile"] = lambda: torch(peers.compiled)
        if dtype == "float32" and not channels_last:
            rivals["cupyx"] = lambda: _map_coordinates(x, points, 1)
    run = functools.partial(xk.remap, x, grid, coordinates="normalized")
    return Case(run, rivals, 2 * x.nbytes + grid.nbytes, tolerance=1e-4 if dtype == "float32" else 2e-3)


def _gradient(of_map: bool, device: str) -> Case:
    x, upstream, grid, _ = _features(FEATURES, "float32", False, device)

    def torch() -> Run:
        """It computes the grid's gradient even when asked for the data's alone."""
        backward = peers.torch().ops.aten.grid_sampler_2d_backward
        tensors = [peers.tensor(array) for array in (upstream, x, grid)]
        return lambda: backward(*tensors, 0, 1, False, [not of_map, of_map])[of_map]

    if of_map:
        run = functools.partial(xk.remap_backward_map, x, grid, upstream, coordinates="normalized")
    else:
        run = functools.partial(xk.remap_backward_data, grid, upstream, x.shape, coordinates="normalized")
    return Case(run, {"torch": torch}, 2 * x.nbytes + (1 + of_map) * grid.nbytes, tolerance=1e-4)


_CASES: dict[str, Callable[[str], Case]] = {
    "undistort 1080p, uint8 RGB": functools.partial(_undistort, "uint8", 3, "linear"),
    "undistort 1080p, uint8 RGB, nearest": functools.partial(_undistort, "uint8", 3, "nearest"),
    "undistort 1080p, uint8 grey": functools.partial(_undistort, "uint8", 1, "linear"),
    "undistort 1080p, float32 grey": functools.partial(_undistort, "float32", 1, "linear"),
    "flow, NCHW": functools.partial(_warp, FEATURES, "float32", False),
    "flow, NHWC": functools.partial(_warp, FEATURES, "float32", True),
    "flow, NCHW, float16": functools.partial(_warp, FEATURES, "float16", False),
    "flow, data gradient": functools.partial(_gradient, False),
    "flow, map gradient": functools.partial(_gradient, True),
    "3-D warp, 2 channels of 96³": functools.partial(_warp, VOLUME, "float32", False),
}


def cpu_cases() -> Iterator[tuple[str, Callable[[], Case]]]:
    for name, build in _CASES.items():
        yield name, functools.partial(build, "cpu")


def gpu_cases() -> Iterator[tuple[str, Callable[[], Case]]]:
    for name, build in _CASES.items():
        yield name, functools.partial(build, "cuda")


def _point(
    name: str,
    channels: int = 3,
    layout: str = "NHWC",
    dtype: str = "float32",
    size: tuple[int, int] = (181, 203),
    warp: Callable[[np.ndarray], np.ndarray] = lambda points: points,
    **options: Any,
) -> Callable[[], tuple[Run, int]]:
    """The work is the result's elements, and one more for each pixel's taps."""

    def build() -> tuple[Run, int]:
        images = max(1, 2**20 // ((channels + 1) * size[0] * size[1]))
        x = xk.reorder(_random((images, channels, *size), dtype), "NCHW", layout)
        points = np.ascontiguousarray(warp(np.repeat(_flow(1, size), images, axis=0)), np.float32)
        given = {"remap": (x, points), "remap_backward_data": (points, x, x.shape)}.get(name, (x, points, x))
        return functools.partial(getattr(xk, name), *given, layout=layout, **options), x.size + points.size // 2

    return build


def sweeps() -> Iterator[Sweep]:
    counts, borders = (1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 31, 33, 64), ("replicate", "constant", "reflect", "wrap")
    for name in ("remap", "remap_backward_data", "remap_backward_map"):
        for layout in ("NCHW", "NHWC"):
            yield Sweep(f"{name}, {layout}, by C", {str(c): _point(name, c, layout) for c in counts})
        layouts = ("NCHW", "NHWC", "NHWCD4", "nChw8c", "nChw16c")
        yield Sweep(f"{name}, by layout", {layout: _point(name, 16, layout) for layout in layouts})
        sizes = ((31, 33), (64, 64), (127, 129), (256, 256), (501, 499), (1024, 1024))
        yield Sweep(f"{name}, by size", {str(size): _point(name, 8, "NCHW", size=size) for size in sizes})
        warps = {
            "smooth": lambda points: points,
            "transposed": lambda points: points[..., ::-1],
            "zoomed out": lambda points: 2 * points - 90,
            "zoomed in": lambda points: points / 8,
        }
        yield Sweep(f"{name}, by map", {label: _point(name, warp=warp) for label, warp in warps.items()})
        points = {border: _point(name, border=border, warp=warps["zoomed out"]) for border in borders}
        yield Sweep(f"{name}, mostly outside, by border", points)
    for interpolation in ("nearest", "linear", "cubic"):
        points = {str(c): _point("remap", c, dtype="uint8", interpolation=interpolation) for c in counts}
        yield Sweep(f"remap, uint8 NHWC, {interpolation}, by C", points)
    types = ("uint8", "int8", "int16", "float16", "bfloat16", "float32", "float64")
    for layout in ("NCHW", "NHWC"):
        yield Sweep(f"remap, {layout}, by type", {dtype: _point("remap", 3, layout, dtype) for dtype in types})
