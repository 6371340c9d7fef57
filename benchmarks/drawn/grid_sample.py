"""`xt.grid_sample` on smooth grids and at scattered points, with and without gradients, against torch and OpenVINO."""

import functools
import math

import numpy as np

from benchmarks import peers
from benchmarks.case import Case
from benchmarks.drawn import LONGEST_SIDE, SHORTEST_SIDE, one_of, spread
from benchmarks.drawn.positions import clear_of_ties, map_of, smooth_flow, step, turned

_GRIDS = {"flow": 0.35, "turned": 0.3, "points": 0.35}
_MODES = {"bilinear": 0.7, "nearest": 0.15, "bicubic": 0.15}
_PADDINGS = {"zeros": 0.55, "border": 0.3, "reflection": 0.15}
_MOST_ELEMENTS = 1 << 23  # of the input, and of the result


def _shape(rng: np.random.Generator) -> list[int]:
    while True:
        rank, channels = 2 if rng.random() < 0.85 else 3, int(rng.choice([1, 2, 3, 3, 3, 8, 16, 32, 64, 128, 256]))
        side = spread(rng, SHORTEST_SIDE, LONGEST_SIDE if rank == 2 else 160)
        size = [max(SHORTEST_SIDE, round(side * spread(rng, 0.6, 1.6))) for _ in range(rank)]
        if math.prod(shape := [round(spread(rng, 1, 16)), channels, *size]) <= _MOST_ELEMENTS:
            return shape


def _pixels(rng: np.random.Generator, kind: str, shape: list[int]) -> np.ndarray:
    """Returns the positions in one image."""
    src_size, rank = shape[2:], len(shape) - 2
    if kind == "flow":
        return map_of(np.eye(rank + 1), src_size) + smooth_flow(rng, src_size)
    if kind == "turned":
        factor = spread(rng, 0.3, 1.2)
        size = [max(1, round(side * factor)) for side in src_size]
        return map_of(turned(rng, size, src_size, 30), size)
    count = round(spread(rng, 16, min(100_000, _MOST_ELEMENTS // math.prod(shape[:2]))))
    size = [(1, count), (count, 1), (count // 4, 4)][rng.integers(3)]
    return rng.random((*[1] * (rank - 2), *size, rank)) * src_size[::-1] - 0.5


def case(rng: np.random.Generator) -> tuple[str, Case]:
    import xkern.torch as xt

    torch, shape, kind, is_aligned = peers.torch(), _shape(rng), one_of(rng, _GRIDS), bool(rng.random() < 0.5)
    mode, padding = one_of(rng, _MODES), one_of(rng, _PADDINGS)
    mode = "bilinear" if len(shape) == 5 and mode == "bicubic" else mode
    pixels, lengths = _pixels(rng, kind, shape), np.array(shape[:1:-1])
    pixels = clear_of_ties(pixels + rng.uniform(-0.5, 0.5, (shape[0], *[1] * pixels.ndim)))
    grid = 2 * pixels / (lengths - 1) - 1 if is_aligned else (2 * pixels + 1) / lengths - 1
    x, is_interleaved = torch.from_numpy(rng.random(shape, np.float32)), rng.random() < 0.2
    inputs = x.movedim(1, -1).contiguous().movedim(-1, 1) if is_interleaved else x, torch.from_numpy(grid).float()
    trained = [(), (), (), (0, 1), (0,), (1,)][rng.integers(6)]
    options = {"mode": mode, "padding_mode": padding, "align_corners": is_aligned}
    ours, theirs = (functools.partial(each.grid_sample, **options) for each in (xt, torch.nn.functional))
    label = (
        f"{'x'.join(map(str, shape))}{' channels-last' * is_interleaved} at {kind} "
        f"{'x'.join(map(str, grid.shape[1:-1]))}, {mode}, {padding}"
        + "".join(f", for {('input', 'grid')[i]}" for i in trained)
    )
    rivals = {"torch": lambda: step(theirs, inputs, trained)}
    if len(shape) == 4 and not (trained or is_interleaved):
        rivals["OpenVINO"] = lambda: peers.openvino_node("grid_sample", [each.numpy() for each in inputs], options)
    return label, Case(step(ours, inputs, trained), rivals, 2 * x.nbytes, tolerance=2e-3)
