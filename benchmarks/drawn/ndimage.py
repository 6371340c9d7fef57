"""Ordinary calls of `scipy.ndimage`, drawn at random."""

import functools

import numpy as np

from benchmarks.case import Case, Run
from benchmarks.drawn import LONGEST_SIDE, SHORTEST_SIDE, spread
from xkern.compat import ndimage

TYPES = ("uint8", "uint16", "int16", "int32", "float32", "float64")
_TYPE_SHARES = (0.2, 0.1, 0.07, 0.03, 0.3, 0.3)
MODES = ("constant", "nearest", "reflect", "mirror", "wrap", "grid-constant", "grid-wrap", "grid-mirror")
_ORDER_SHARES = (0.15, 0.3, 0.05, 0.4, 0.05, 0.05)
GEOMETRIC = ("map_coordinates", "affine_transform", "zoom", "shift", "rotate")
FILTERS = (
    "spline_filter", "spline_filter1d", "gaussian_filter", "gaussian_filter1d", "uniform_filter", "uniform_filter1d",
    "correlate1d", "convolve1d", "sobel", "prewitt", "laplace", "gaussian_laplace", "gaussian_gradient_magnitude",
)  # fmt: skip
_LONGEST = {2: LONGEST_SIDE, 3: 160}  # sides, by rank. The largest volume is about as big as the largest image


def _image(rng: np.random.Generator) -> np.ndarray:
    rank = 2 if rng.random() < 0.75 else 3
    shape = [round(spread(rng, SHORTEST_SIDE, _LONGEST[rank])) for _ in range(rank)]
    dtype = np.dtype(rng.choice(TYPES, p=_TYPE_SHARES))
    return (rng.random(shape) * {"u": 255, "i": 2000, "f": 1}[dtype.kind]).astype(dtype)


def geometric_arguments(rng: np.random.Generator, name: str, shape: tuple[int, ...]) -> tuple:
    rank = len(shape)
    if name == "zoom":
        return (round(spread(rng, 0.4, 2.5 if rank == 2 else 1.6), 2),)
    if name == "shift":
        return (tuple(rng.uniform(-5, 5, rank).round(2).tolist()),)
    if name == "rotate":
        return (round(rng.uniform(-180, 180), 1),)
    matrix, centre = np.eye(rank) + rng.normal(0, 0.15, (rank, rank)), (np.array(shape) - 1) / 2
    offset = centre - matrix @ centre + rng.normal(0, 1, rank)
    if name == "affine_transform":
        return matrix, offset
    points = np.tensordot(matrix, np.indices(shape), 1) + offset.reshape(rank, *[1] * rank)
    return ((points + np.sin(points[::-1] / 9)).astype(rng.choice(["float32", "float64"])),)


def filter_arguments(rng: np.random.Generator, name: str) -> tuple:
    if name.startswith("gaussian"):
        return (round(spread(rng, 0.5, 8), 2),)
    if name.startswith("uniform"):
        return (round(spread(rng, 2, 25)),)
    if name.startswith("spline"):
        return (int(rng.choice([2, 3, 3, 3, 4, 5])),)
    return (rng.dirichlet(np.ones(round(spread(rng, 2, 25)))),) if name.endswith("1d") else ()


def draw(rng: np.random.Generator) -> tuple[str, str, tuple, dict]:
    """Returns a label, the function's name, and its arguments and keywords. Half of the calls are geometric."""
    image, name = _image(rng), str(rng.choice(GEOMETRIC if rng.random() < 0.5 else FILTERS))
    keywords: dict[str, object] = {"mode": str(rng.choice(MODES))} if rng.random() < 0.6 else {}
    if name in GEOMETRIC:
        keywords["order"] = int(rng.choice(6, p=_ORDER_SHARES))
    if name.endswith("1d") or name in ("sobel", "prewitt"):
        keywords["axis"] = int(rng.integers(image.ndim))
    arguments = geometric_arguments(rng, name, image.shape) if name in GEOMETRIC else filter_arguments(rng, name)
    shown = [str(each) for each in arguments if np.ndim(each) == 0] + [
        f"{key}={each}" for key, each in keywords.items()
    ]
    label = " ".join([name, image.dtype.name, "x".join(map(str, image.shape)), *shown])
    return label, name, (image, *arguments), keywords


def case(rng: np.random.Generator) -> tuple[str, Case]:
    label, name, arguments, keywords = draw(rng)
    image = arguments[0]

    def in_scipy() -> Run:
        import scipy.ndimage

        return functools.partial(getattr(scipy.ndimage, name), *arguments, **keywords)

    ours = functools.partial(getattr(ndimage, name), *arguments, **keywords)
    tolerance = 1e-4 if image.dtype.kind == "f" or name.startswith("spline") else image.ndim
    return label, Case(ours, {"SciPy": in_scipy}, 2 * image.nbytes, tolerance=tolerance)
