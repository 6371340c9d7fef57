"""`compat.cv2`'s `warpAffine`, `warpPerspective` and `remap`, against OpenCV's."""

import functools

import numpy as np

from benchmarks import peers
from benchmarks.case import Case, Peer
from benchmarks.drawn import LONGEST_SIDE, SHORTEST_SIDE, one_of, spread
from benchmarks.drawn.positions import map_of, smooth_flow, turned
from xkern.compat import cv2 as our_cv2

_FUNCTIONS = {"warpAffine": 0.45, "warpPerspective": 0.25, "remap": 0.3}
_TYPES = {"uint8": 0.62, "uint16": 0.1, "int16": 0.03, "float32": 0.22, "float64": 0.03}
_FILTERS = {"LINEAR": 0.6, "NEAREST": 0.2, "CUBIC": 0.15, "LANCZOS4": 0.05}
_BORDERS = {"CONSTANT": 0.55, "REPLICATE": 0.2, "REFLECT_101": 0.12, "REFLECT": 0.08, "WRAP": 0.05}
_DEGREES = {"upright": 0, "sheared": 0, "tilted": 5, "turned": 180}  # the most that a result is turned
_MOST_TIES = 0.02  # the share of elements in which the two may round a position differently


def _geometry(rng: np.random.Generator, name: str, src_size: list[int]) -> tuple[str, list[int], tuple[object, ...]]:
    """Returns the kind of the positions, the result's size, and the arguments between the source and the filter."""
    factor, kind = 1 if rng.random() < 0.5 else spread(rng, 0.3, 1.5), str(rng.choice(list(_DEGREES)))
    size = [min(max(SHORTEST_SIDE, round(side * factor)), LONGEST_SIDE) for side in src_size]
    matrix = turned(rng, size, src_size, _DEGREES[kind])
    matrix[0, 1] += rng.uniform(-0.3, 0.3) * (kind == "sheared")
    if name == "warpAffine":
        return kind, size, (np.linalg.inv(matrix)[:2], size[::-1], None)
    if name == "warpPerspective":
        matrix[2, :2] = rng.uniform(-0.2, 0.2, 2) / size[::-1]
        return kind, size, (np.linalg.inv(matrix), size[::-1], None)
    positions = map_of(matrix, size) + smooth_flow(rng, size)
    if rng.random() < 0.1:
        kind, positions = "scattered", rng.random((*size, 2)) * src_size[::-1]
    positions = positions.astype(np.float32)
    return kind, size, (positions, None) if rng.random() < 0.25 else tuple(np.moveaxis(positions, -1, 0).copy())


def case(rng: np.random.Generator) -> tuple[str, Case]:
    name, dtype, method, border = (one_of(rng, each) for each in (_FUNCTIONS, _TYPES, _FILTERS, _BORDERS))
    side, channels = spread(rng, SHORTEST_SIDE, LONGEST_SIDE), [(), (), (3,), (3,), (3,), (4,)][rng.integers(6)]
    src_size = [min(max(SHORTEST_SIDE, round(side * spread(rng, 0.6, 1.6))), LONGEST_SIDE) for _ in range(2)]
    image = (rng.random((*src_size, *channels), np.float32) * (1 if dtype.startswith("float") else 256)).astype(dtype)
    kind, size, geometry = _geometry(rng, name, src_size)
    arguments, tolerance = (image, *geometry, getattr(our_cv2, f"INTER_{method}")), 2e-3 if "float" in dtype else 1
    ours, theirs = (
        functools.partial(getattr(each, name), *arguments, borderMode=getattr(our_cv2, f"BORDER_{border}"))
        for each in (our_cv2, peers.opencv())
    )

    def but_for_ties(result: np.ndarray) -> np.ndarray:
        differs = np.abs((expected := ours()).astype(np.float32) - result) > tolerance
        return expected if differs.mean() <= _MOST_TIES else result

    label = (
        f"{name} {dtype} {'x'.join(map(str, image.shape))} to {'x'.join(map(str, size))}, {kind}, "
        f"{method.lower()}, {border.lower()}"
    )
    return label, Case(ours, {"OpenCV": lambda: Peer(theirs, but_for_ties)}, 2 * image.nbytes, tolerance=tolerance)
