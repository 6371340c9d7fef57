"""Jobs that are timed only on a GPU, where the other families' cases would not show their weak spots."""

import functools
import importlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import xkern as xk
from benchmarks import case, peers
from benchmarks.case import Case, Peer, Run, tiny
from benchmarks.cases.jobs import Rival, as_tensors, case_of
from xkern.core.hints import RemapFilter

IMAGES, VOLUMES, ACTIVATIONS = (32, 3, 512, 512), (4, 1, 128, 128, 128), (16384, 4096)
SIDE = 224
SHAPES = 2000


def _random(shape: tuple[int, ...], dtype: str = "float32", seed: int = 0) -> Any:
    values = np.random.default_rng(seed).random(shape, np.float32)
    return xk.to_device((256 * values if dtype == "uint8" else values - 0.5).astype(dtype), "cuda")


def _turns(count: int, size: tuple[int, ...], zoom: float = 1) -> np.ndarray:
    """Affine matrices that turn about the centre, in the plane of x and y."""
    rank, centre = len(size), (np.array(size[::-1]) - 1) / 2
    matrices = np.tile(np.eye(rank, rank + 1), (count, 1, 1))
    for matrix, angle in zip(matrices, np.linspace(0.1, 0.5, count), strict=True):
        matrix[:2, :2] = [[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]
        matrix[:, :rank] *= zoom
        matrix[:, rank] = centre + 0.123 - matrix[:, :rank] @ centre
    return matrices


def _normalized(matrices: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """As `affine_grid` takes them, for a result of the source's size."""
    rank, lengths = len(size), np.array(size[::-1])
    to_pixels = np.eye(rank + 1)
    to_pixels[:rank, :rank], to_pixels[:rank, rank] = np.diag(lengths / 2), (lengths - 1) / 2
    square = np.concatenate([matrices, np.tile(np.eye(rank + 1)[rank:], (len(matrices), 1, 1))], axis=1)
    return (np.linalg.inv(to_pixels) @ square @ to_pixels)[:, :rank].astype(np.float32)


def _grid(shape: tuple[int, ...], zoom: float) -> Any:
    """Its positions keep clear of whole pixels, where rounding would decide which slope is taken."""
    size = shape[2:]
    pixels = np.moveaxis(np.indices(size, np.float32)[::-1], 0, -1)
    matrices = _turns(shape[0], size, zoom).astype(np.float32)
    points = (np.floor(8 * np.stack([pixels @ each[:, :-1].T + each[:, -1] for each in matrices])) + 0.5) / 8
    return xk.to_device((2 * points + 1) / np.array(size[::-1], np.float32) - 1, "cuda")


def _gradient(shape: tuple[int, ...], of_map: bool, zoom: float = 1, border: str = "constant") -> Case:
    shape = tiny(shape)
    x, upstream, grid = _random(shape), _random(shape, seed=1), _grid(shape, zoom)

    def torch() -> Run:
        """It computes the grid's gradient even when asked for the data's alone."""
        backward = getattr(peers.torch().ops.aten, f"grid_sampler_{len(shape) - 2}d_backward")
        tensors = as_tensors(upstream, x, grid)
        return lambda: backward(*tensors, 0, int(border == "replicate"), False, [not of_map, of_map])[of_map]

    options: dict[str, Any] = {"coordinates": "normalized", "border": border}
    if of_map:
        run = functools.partial(xk.remap_backward_map, x, grid, upstream, **options)
    else:
        run = functools.partial(xk.remap_backward_data, grid, upstream, shape, **options)
    return Case(run, {"torch": torch}, 2 * x.nbytes + (1 + of_map) * grid.nbytes, tolerance=1e-3)


def _with_torch(function: Callable[..., Any], *arrays: Any, **checks: Any) -> dict[str, Callable[[], Peer | Run]]:
    """`function` takes torch and the arrays."""

    def peer(wrap: Callable[[Any], Any]) -> Peer:
        torch = peers.torch()
        return Peer(functools.partial(wrap(lambda *tensors: function(torch, *tensors)), *as_tensors(*arrays)), **checks)

    return {"torch": lambda: peer(lambda same: same), "torch.compile": lambda: peer(peers.compiled)}


def _affine_sample(torch: Any, x: Any, theta: Any, mode: str = "bilinear") -> Any:
    grid = torch.nn.functional.affine_grid(theta, x.shape, align_corners=False)
    return torch.nn.functional.grid_sample(x, grid, mode=mode, align_corners=False)


def _warp(shape: tuple[int, ...], interpolation: RemapFilter = "linear") -> Case:
    shape = tiny(shape)
    x, matrices = _random(shape), _turns(shape[0], shape[2:])
    theta = xk.to_device(_normalized(matrices, shape[2:]), "cuda")
    rivals = _with_torch(functools.partial(_affine_sample, mode=f"bi{interpolation}"), x, theta)
    run = functools.partial(xk.warp, x, xk.to_device(matrices, "cuda"), interpolation=interpolation)
    return Case(run, rivals, 2 * x.nbytes, tolerance=2e-3)


def _augment() -> Case:
    """A training batch: turned, normalised and made planar."""
    batch, _, *size = tiny(IMAGES)
    x, matrices = _random((batch, *size, 3), "uint8"), _turns(batch, tuple(size))
    theta = xk.to_device(_normalized(matrices, tuple(size)), "cuda")
    rivals = _with_torch(
        lambda torch, x, at: (_affine_sample(torch, x.permute(0, 3, 1, 2).float(), at) - 120) / 60, x, theta
    )
    options: dict[str, Any] = {"out_layout": "NCHW", "out_dtype": "float32", "post_ops": [xk.post.normalize(120, 60)]}
    return Case(functools.partial(xk.warp, x, matrices, layout="NHWC", **options), rivals, 5 * x.nbytes, tolerance=2e-3)


def _warp_gradient(of_matrix: bool) -> Case:
    shape = tiny(IMAGES)
    x, upstream, matrices = _random(shape), _random(shape, seed=1), _turns(shape[0], shape[2:])

    def torch() -> Peer:
        """Its gradient is for a normalized matrix, and so is not compared."""
        image, factors, theta = as_tensors(x, upstream, xk.to_device(_normalized(matrices, shape[2:]), "cuda"))
        wanted = (theta if of_matrix else image).requires_grad_()
        y, grad = _affine_sample(peers.torch(), image, theta), peers.torch().autograd.grad
        return Peer(lambda: grad(y, wanted, factors, retain_graph=True)[0], None if of_matrix else lambda same: same)

    if of_matrix:
        run = functools.partial(xk.warp_backward_matrix, x, matrices, upstream)
    else:
        run = functools.partial(xk.warp_backward_data, matrices, upstream, shape)
    return Case(run, {"torch": torch}, 2 * x.nbytes, tolerance=2e-3)


def _swiglu() -> Case:
    shape = tiny(ACTIVATIONS)
    arrays = _random(shape), _random(shape, seed=1), _random(shape[1:], seed=2)
    fused = xk.fuse(lambda x, gate, bias: xk.math.silu(x + bias) * gate)
    rivals = _with_torch(lambda torch, x, gate, bias: torch.nn.functional.silu(x + bias) * gate, *arrays)
    return Case(functools.partial(fused, *arrays), rivals, 3 * arrays[0].nbytes)


def _sums(axis: int) -> Case:
    """The gradient of a factor that is broadcast along `axis`."""
    shape = tiny(ACTIVATIONS)
    x, upstream, factor = _random(shape), _random(shape, seed=1), _random((shape[0], 1) if axis else (1, shape[1]))
    scaled = xk.fuse(lambda x, factor: x * factor)
    rivals = _with_torch(lambda torch, x, upstream: (x * upstream).sum(axis, keepdim=True), x, upstream)
    return Case(
        lambda: scaled.backward(x, factor, grad_out=upstream, wrt=(1,))[1], rivals, 2 * x.nbytes, tolerance=1e-4
    )


def _crops() -> list[tuple[Any]]:
    side, count = (12, 2) if case.is_tiny else (600, SHAPES)
    image, sizes = _random((1, 3, side, side)), np.random.default_rng(0).integers(side // 6, side, (count, 2))
    return [(image[..., :height, :width],) for height, width in sizes.tolist()]


def _changing(ours: Callable[[Any], Any], theirs: Callable[[Any, Any], Any]) -> Case:
    """`theirs` takes torch.nn.functional and the crop."""
    functional = importlib.import_module("torch.nn.functional")
    return case_of(ours, _crops(), {"torch": lambda: Rival(functools.partial(theirs, functional), as_tensors)}, 1e-3)


def _changing_resize() -> Case:
    size = tiny((SIDE, SIDE))
    return _changing(
        lambda x: xk.resample(x, size), lambda functional, x: functional.interpolate(x, size, mode="bilinear")
    )


def _changing_warp() -> Case:
    def torch() -> Rival:
        """Its matrices are on the GPU already."""

        def convert(x: Any) -> tuple[Any, ...]:
            return as_tensors(x, xk.to_device(_normalized(turn, x.shape[2:]), "cuda"))

        return Rival(functools.partial(_affine_sample, peers.torch()), convert)

    turn = _turns(1, tiny((SIDE, SIDE)))
    return case_of(lambda x: xk.warp(x, turn), _crops(), {"torch": torch}, 2e-3)


def gpu_cases() -> Iterator[tuple[str, Callable[[], Case]]]:
    yield "3 channels, data gradient", functools.partial(_gradient, IMAGES, False)
    yield "3 channels, map gradient", functools.partial(_gradient, IMAGES, True)
    yield "volume, data gradient", functools.partial(_gradient, VOLUMES, False)
    yield "volume, map gradient", functools.partial(_gradient, VOLUMES, True)
    yield "3 channels, data gradient, piles at the corners", functools.partial(_gradient, IMAGES, False, 2, "replicate")
    yield "3 channels, data gradient, one pile", functools.partial(_gradient, (2, *IMAGES[1:]), False, 0)
    yield "warp, 3 channels", functools.partial(_warp, IMAGES)
    yield "warp, 3 channels, cubic", functools.partial(_warp, IMAGES, "cubic")
    yield "warp, volume", functools.partial(_warp, VOLUMES)
    yield "warp, uint8 RGB to normalised planes", _augment
    yield "warp, gradient for the data", functools.partial(_warp_gradient, False)
    yield "warp, gradient for the matrix", functools.partial(_warp_gradient, True)
    yield "fused SwiGLU with a bias", _swiglu
    yield "row sums of a product", functools.partial(_sums, 1)
    yield "column sums of a product", functools.partial(_sums, 0)
    yield "changing shapes, resized to 224²", _changing_resize
    yield "changing shapes, warped", _changing_warp
    yield "changing shapes, doubled", lambda: _changing(lambda x: xk.binary.add(x, x), lambda _, x: x + x)
