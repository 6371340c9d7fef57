"""`xt.interpolate` against torch's, with and without gradients, and for inference also against OpenVINO."""

import functools
import math

import numpy as np

from benchmarks import peers
from benchmarks.case import Case, Peer
from benchmarks.drawn import LONGEST_SIDE, SHORTEST_SIDE, one_of, resized, spread
from benchmarks.drawn.positions import step

_MODES = {"linear": 0.5, "nearest": 0.25, "bicubic": 0.15, "area": 0.1}
_TYPES = {"float32": 0.8, "bfloat16": 0.1, "uint8": 0.1}
_LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}
_IN_OPENVINO = {"nearest": "nearest", "bicubic": "cubic", **dict.fromkeys(_LINEAR.values(), "linear_onnx")}
_MOST_ELEMENTS = 1 << 23  # of the input, and of the result


def _shapes(rng: np.random.Generator) -> tuple[list[int], list[int]]:
    while True:
        rank, channels = (
            int(rng.choice([1, 2, 3], p=[0.05, 0.83, 0.12])),
            rng.choice([1, 3, 3, 3, 16, 21, 64, 128, 256]),
        )
        side, counts = (
            spread(rng, SHORTEST_SIDE, 160 if rank == 3 else LONGEST_SIDE),
            [round(spread(rng, 1, 16)), channels],
        )
        size = [max(SHORTEST_SIDE, round(side * spread(rng, 0.6, 1.6))) for _ in range(rank)]
        new_size = resized(rng, size)
        if math.prod(counts) * max(math.prod(size), math.prod(new_size)) <= _MOST_ELEMENTS:
            return [*map(int, counts), *size], new_size


def _in_openvino(x: np.ndarray, size: list[int], mode: str, is_aligned: bool) -> Peer:
    coordinates = "asymmetric" if mode == "nearest" else "align_corners" if is_aligned else "pytorch_half_pixel"
    options = {"coordinate_transformation_mode": coordinates, "nearest_mode": "floor", "axes": np.arange(2, x.ndim)}
    run = peers.openvino_node("interpolate", [x], np.array(size), _IN_OPENVINO[mode], "sizes", **options)
    return Peer(run, None if mode == "nearest" else lambda result: result)  # it breaks ties otherwise


def case(rng: np.random.Generator) -> tuple[str, Case]:
    import xkern.torch as xt

    torch, (shape, size), mode, dtype = peers.torch(), _shapes(rng), one_of(rng, _MODES), one_of(rng, _TYPES)
    rank, is_interleaved = len(size), len(size) > 1 and rng.random() < 0.25
    mode = _LINEAR[rank] if mode == "linear" or (mode == "bicubic" and rank != 2) else mode
    dtype = dtype if rank == 2 and mode != "area" else "float32"
    options = {
        "mode": mode,
        "antialias": mode in ("bilinear", "bicubic") and dtype != "bfloat16" and rng.random() < 0.25,
    }
    if mode not in ("nearest", "area") and not options["antialias"] and rng.random() < 0.3:
        options["align_corners"] = True
    x = (torch.from_numpy(rng.random(shape, np.float32)) * 255).to(getattr(torch, dtype))
    x = x.movedim(1, -1).contiguous().movedim(-1, 1) if is_interleaved else x
    trained = (0,) if dtype == "float32" and rng.random() < 0.35 else ()
    ours, theirs = (functools.partial(each.interpolate, size=size, **options) for each in (xt, torch.nn.functional))
    rivals = {"torch": lambda: step(theirs, (x,), trained)}
    if dtype == "float32" and mode != "area" and not (trained or is_interleaved or options["antialias"]):
        rivals["OpenVINO"] = lambda: _in_openvino(x.numpy(), size, mode, "align_corners" in options)
    words = [mode, *[name for name, given in options.items() if given is True], *["with gradients"] * len(trained)]
    shapes = " to ".join("x".join(map(str, each)) for each in (shape, size))
    label = f"{dtype}{' channels-last' * is_interleaved} {shapes}, {', '.join(words)}"
    tolerance = {"float32": 1e-3, "bfloat16": 2e-2, "uint8": 1}[dtype]
    return label, Case(step(ours, (x,), trained), rivals, 0, tolerance=tolerance)
