"""Calls of the functions that `accelerate` routes. A *draw* fixes a kind of call, and leaves the rest open."""

import functools
import itertools
import math
import pkgutil
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from benchmarks import peers
from benchmarks.drawn import ndimage as drawn_ndimage
from benchmarks.drawn import spread

Rng = np.random.Generator
Shape = tuple[int, ...]


class Call(NamedTuple):
    path: str
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]

    def bound(self) -> Callable[[], Any]:
        """Looks the function up now, so it is the stand-in within `accelerate`."""
        return functools.partial(pkgutil.resolve_name(self.path), *self.arguments, **self.keywords)


Draw = Callable[[Rng, float], Call]  # given roughly the number of elements


def _each(draw: Callable[..., Call], *choices: Any) -> Iterator[Draw]:
    return (functools.partial(draw, *chosen) for chosen in itertools.product(*choices))


@functools.cache
def _noise(dtype: str) -> np.ndarray:
    return (np.random.default_rng(0).random(1 << 20, np.float32) * (1 if "float" in dtype else 256)).astype(dtype)


def _array(shape: Shape, dtype: str) -> np.ndarray:
    return np.resize(_noise(dtype)[: math.prod(shape)], shape)


def _sides(rng: Rng, elements: float, rank: int = 2) -> Shape:
    shares = [spread(rng, 0.6, 1.6) for _ in range(rank)]
    return tuple(
        max(8 if rank < 3 else 3, round(each * (elements / math.prod(shares)) ** (1 / rank))) for each in shares
    )


def _larger(rng: Rng, sides: Shape, change: str) -> Shape:
    """The sides of the other end of a resizing."""
    if change in ("halving", "dividing"):
        factor = 2 if change == "halving" else int(rng.choice([3, 4]))
    else:
        factor = rng.choice([2, spread(rng, 1.05, 2), spread(rng, 1.05, 6 ** (1 / max(1, len(sides) - 1)))])
    return tuple(math.ceil(side * factor) + (change == "shrinking") for side in sides)


def _resizing(rng: Rng, elements: float, change: str, rank: int = 2) -> tuple[Shape, Shape]:
    """Returns the sides before and after. `elements` is about the geometric mean of their sizes."""
    small = _sides(rng, elements / 2, rank)
    large = _larger(rng, small, change)
    return (small, large) if change == "growing" else (large, small)


def _smooth_map(rng: Rng, size: Shape) -> list[np.ndarray]:
    """Positions from about -1 to 1, x first: a turn or none, with a ripple."""
    rank, axes = len(size), np.ix_(*[np.linspace(-1, 1, side, dtype=np.float32) for side in size])[::-1]
    matrix = (np.eye(rank) + rng.normal(0, rng.choice([0.01, 0.3]), (rank, rank))).tolist()
    return [
        sum(weight * (axis + np.sin(9 * axis) / 50) for weight, axis in zip(row, axes, strict=True)) for row in matrix
    ]


# OpenCV


def _image(rng: Rng, size: Shape, dtype: str, channels: int) -> np.ndarray:
    margin = int(rng.choice([0, 0, 0, 5]))  # some are crops
    return _array((size[0], size[1] + margin, channels)[: 2 + (channels > 1)], dtype)[:, margin:]


def _cv2_resize(flag: int, change: str, dtype: str, channels: int, rng: Rng, elements: float) -> Call:
    before, after = _resizing(rng, elements / channels, change)
    return Call("cv2:resize", (_image(rng, before, dtype, channels), after[::-1]), {"interpolation": flag})


def _cv2_sampling(name: str, flag: int, is_turned: bool, dtype: str, channels: int, rng: Rng, elements: float) -> Call:
    size = height, width = _sides(rng, elements / channels)
    image, border = _image(rng, size, dtype, channels), {"borderMode": int(rng.choice([0, 0, 1, 4]))}
    if name == "remap":
        x, y = _smooth_map(rng, size)
        return Call("cv2:remap", (image, (x + 1) * (width / 2), (y + 1) * (height / 2), flag), border)
    angle = is_turned * rng.choice([rng.uniform(-10, 10), rng.uniform(-180, 180)])
    matrix = peers.opencv().getRotationMatrix2D((width / 2, height / 2), angle, spread(rng, 0.7, 1.4))
    if name == "warpPerspective":
        matrix = np.vstack([matrix, [rng.uniform(-0.2, 0.2) / width, rng.uniform(-0.2, 0.2) / height, 1]])
    return Call(f"cv2:{name}", (image, matrix, (width, height)), {"flags": flag, **border})


def _cv2_filter(name: str, depth: int, most_taps: int, dtype: str, channels: int, rng: Rng, elements: float) -> Call:
    image = _image(rng, _sides(rng, elements / channels), dtype, channels)
    taps = int(rng.integers(most_taps // 2 + 1, most_taps + 1)) | 1
    weights = np.hanning(taps + 2)[1:-1] if rng.random() < 0.5 else rng.random(taps)
    arguments = {
        "GaussianBlur": ((taps, taps), rng.choice([0, taps / 6])),
        "boxFilter": (depth, (taps, taps)),
        "sepFilter2D": (depth, weights / weights.sum(), weights / weights.sum()),
    }
    return Call(f"cv2:{name}", (image, *arguments[name]), {"borderType": int(rng.choice([4, 4, 1]))})


def _cv2() -> Iterator[Draw]:
    types, channels, taps = ("uint8", "uint16", "float32", "float64"), (1, 3, 4), (3, 7, 15, 31, 63)
    yield from _each(_cv2_resize, range(7), ("growing", "shrinking", "halving", "dividing"), types, channels)
    yield from _each(_cv2_sampling, ["remap"], (0, 1, 2, 4), [True], types[:3], channels)
    yield from _each(_cv2_sampling, ("warpAffine", "warpPerspective"), (1, 2, 4), (False, True), types[:3], channels)
    yield from _each(_cv2_filter, ("GaussianBlur", "boxFilter", "sepFilter2D"), [-1], taps, types, channels)
    yield from _each(_cv2_filter, ("boxFilter", "sepFilter2D"), [5], taps, ["uint8"], channels[:2])


# SciPy


def _ndimage(name: str, setting: int | None, rank: int, rng: Rng, elements: float) -> Call:
    """`setting` is a spline's order, or the most taps of a uniform filter."""
    if rank == 4:  # a series of volumes
        shape = (*_sides(rng, elements / 3, 3), 3)
    else:
        shape = (*_sides(rng, elements / 3), 3) if rank == 3 and rng.random() < 0.4 else _sides(rng, elements, rank)
    is_derivative = name in ("gaussian_laplace", "gaussian_gradient_magnitude")
    image, keywords = _array(shape, rng.choice(["float64", "float32", "uint8"][: 3 - is_derivative])), {}
    if name in drawn_ndimage.GEOMETRIC:
        arguments, keywords["order"] = drawn_ndimage.geometric_arguments(rng, name, shape[:3]), setting
        if rank == 4:
            last = {"zoom": 1, "shift": 0}.get(name)
            arguments = arguments if last is None else ((*np.broadcast_to(arguments[0], 3).tolist(), last),)
    else:
        arguments = (
            (int(rng.integers(setting // 2, setting)) + 1,) if setting else drawn_ndimage.filter_arguments(rng, name)
        )
    if name.endswith("1d") or name in ("sobel", "prewitt"):
        keywords["axis"] = int(rng.integers(rank))
    return Call(f"scipy.ndimage:{name}", (image, *arguments), keywords)


def _scipy() -> Iterator[Draw]:
    orders, ranks, uniform = (0, 1, 3), (1, 2, 3, 4), ("uniform_filter", "uniform_filter1d")
    yield from _each(_ndimage, ("zoom", "shift"), orders, ranks)
    yield from _each(_ndimage, ["rotate"], orders, ranks[1:])
    yield from _each(_ndimage, ("affine_transform", "map_coordinates"), orders, ranks[:3])
    yield from _each(_ndimage, [each for each in drawn_ndimage.FILTERS if each not in uniform], [None], ranks)
    yield from _each(_ndimage, uniform, (3, 7, 15, 31, 63, 127), ranks)


# Pillow


def _pillow_resize(mode: str, resample: int, change: str, rng: Rng, elements: float) -> Call:
    from PIL import Image

    (height, width), after = _resizing(rng, elements, change)
    image = Image.frombytes(
        mode,
        (width, height),
        _array((height * width,), "float32" if mode == "F" else "uint8").repeat(
            1 if mode == "F" else Image.getmodebands(mode)
        ),
    )
    box = (1.5, 1, width - 1, height - 2) if rng.random() < 0.2 else None
    return Call("PIL.Image:Image.resize", (image, after[::-1], resample, box), {})


def _pillow() -> Iterator[Draw]:
    modes, changes = ("L", "LA", "RGB", "RGBA", "RGBa", "CMYK", "F"), ("growing", "shrinking")
    yield from _each(_pillow_resize, modes, range(6), changes)
    yield from _each(_pillow_resize, ["P"], [0], changes)


# torch


def _channels(rng: Rng, layout: str, elements: float) -> int:
    choices = {"planes": [1, 3, 16, 64], "pixels": [3, 3, 4, 2], "long pixels": [8, 21, 64]}[layout]
    return int(rng.choice([each for each in choices if each <= max(min(choices), elements / 128)]))


def _tensor(shape: Shape, dtype: str, layout: str) -> Any:
    torch = peers.torch()
    x = torch.from_numpy(_array(shape, dtype.replace("bfloat16", "float32"))).to(getattr(torch, dtype))
    return x if layout == "planes" else x.movedim(1, -1).contiguous().movedim(-1, 1)


def _upsampling(name: str, is_backward: bool, change: str, dtype: str, layout: str, rng: Rng, elements: float) -> Call:
    rank, leading = int(name.removesuffix("_aa")[-2]), (int(rng.choice([1, 1, 2])), _channels(rng, layout, elements))
    before, after = _resizing(rng, elements / math.prod(leading), change, rank)
    before, after = ((*each[:-1], each[-1] + 5 * (rank == 3)) for each in (before, after))
    aligned = () if "nearest" in name else ("_aa" not in name and bool(rng.integers(2)),)
    if is_backward:
        arguments = _tensor((*leading, *after), dtype, layout), after, (*leading, *before), *aligned
    else:
        arguments = _tensor((*leading, *before), dtype, layout), after, *aligned
    return Call(f"torch:ops.aten.{name}{'_backward' * is_backward}.default", arguments, {})


def _grid_sampling(
    rank: int, mode: int, is_backward: bool, is_sparse: bool, dtype: str, layout: str, rng: Rng, elements: float
) -> Call:
    channels = _channels(rng, layout, elements)
    size = _sides(rng, elements / channels / (8 if is_sparse else 1), rank)
    sides = _sides(rng, math.prod(size) * (spread(rng, 5, 100) if is_sparse else spread(rng, 0.3, 3)), rank)
    points = rng.uniform(-1, 1, (*size, rank)) if is_sparse else np.stack(_smooth_map(rng, size), -1)
    x = _tensor((1, channels, *sides), dtype, layout)
    arguments = x, peers.torch().from_numpy(points[None]).to(x.dtype), mode, int(rng.choice([0, 0, 1, 2])), False
    if is_backward:
        wanted = [[True, True], [True, False], [False, True]][rng.integers(3)]
        arguments = _tensor((1, channels, *size), dtype, "planes"), *arguments, wanted
    return Call(f"torch:ops.aten.grid_sampler_{rank}d{'_backward' * is_backward}.default", arguments, {})


def _normalising(dtype: str, layout: str, rng: Rng, elements: float) -> Call:
    channels = _channels(rng, layout, elements)
    x = _tensor((1, channels, *_sides(rng, elements / channels)), dtype, layout)
    return Call("torch.nn.functional:local_response_norm", (x, int(rng.choice([5, 5, 3, 2]))), {})


def _torch() -> Iterator[Draw]:
    from xkern.acceleration._torch import UPSAMPLERS

    names = [name for name in UPSAMPLERS if hasattr(peers.torch().ops.aten, name)]
    both, changes, layouts = (False, True), ("growing", "shrinking"), ("planes", "pixels", "long pixels")
    planar = [name for name in names if "2d" in name]
    yield from _each(_upsampling, names, both, changes, ["float32"], layouts[:1])
    yield from _each(_upsampling, [name for name in names if "1d" not in name], both, changes, ["float32"], layouts[1:])
    yield from _each(_upsampling, planar[2:], both, changes, ["float64"], layouts[:1])
    yield from _each(
        _upsampling, [name for name in planar if "_aa" not in name], both, changes, ["bfloat16"], layouts[::2]
    )
    yield from _each(_upsampling, planar, [False], changes, ["uint8"], layouts[:2])
    for rank, modes in (2, range(3)), (3, range(2)):
        yield from _each(_grid_sampling, [rank], modes, both, both, ["float32"], layouts)
        yield from _each(_grid_sampling, [rank], modes, both, [False], ["float64"], layouts[:1])
    yield from _each(_normalising, ("float32", "float64"), layouts)


class Library(NamedTuple):
    draws: Callable[[], Iterator[Draw]]
    sizes: tuple[int, int]  # the fewest and the most elements
    # Gives a call that wakes the library's own threads, as the rest of a program would. They then compete with xkern's.
    neighbour: Callable[[], Callable[[], object]] = lambda: tuple


def _torch_neighbour() -> Callable[[], object]:
    return peers.torch().zeros(1 << 17).neg_


def _cv2_neighbour() -> Callable[[], object]:
    cv2, image = peers.opencv(), np.zeros((384, 384, 3), np.uint8)
    return functools.partial(cv2.cvtColor, image, cv2.COLOR_BGR2GRAY, image[..., 0].copy())


LIBRARIES = {
    "cv2": Library(_cv2, (1 << 10, 1 << 23), _cv2_neighbour),
    "pillow": Library(_pillow, (1 << 8, 1 << 22)),
    "scipy": Library(_scipy, (1 << 6, 1 << 18)),
    "torch": Library(_torch, (1 << 9, 1 << 22), _torch_neighbour),
}
