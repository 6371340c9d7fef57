"""Separable filters, through xkern's own functions and `compat.cv2`, against OpenCV, SciPy and torch."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

import xkern as xk
from benchmarks import peers
from benchmarks.case import Case, Peer, Run, Unavailable
from benchmarks.drawn import LONGEST_SIDE, SHORTEST_SIDE, one_of, spread
from xkern.compat import cv2 as our_cv2
from xkern.plans.kernels import gaussian_kernel

_TYPES = {"uint8": 0.35, "uint16": 0.07, "int16": 0.06, "float32": 0.42, "float64": 0.1}
_LAYOUTS = {"W": 0.04, "HW": 0.3, "HWC": 0.3, "NCHW": 0.16, "DHW": 0.15, "NCDHW": 0.05}
_LONGEST = {"W": 10**6, "HW": LONGEST_SIDE, "HWC": LONGEST_SIDE, "NCHW": 400, "DHW": 200, "NCDHW": 96}
_BORDER_SHARES = {"reflect": 0.35, "reflect_101": 0.25, "replicate": 0.15, "constant": 0.2, "wrap": 0.05}
# Each as OpenCV, SciPy and torch name it.
_BORDERS = {
    "reflect": (our_cv2.BORDER_REFLECT, "reflect", None),
    "reflect_101": (our_cv2.BORDER_REFLECT_101, "mirror", "reflect"),
    "replicate": (our_cv2.BORDER_REPLICATE, "nearest", "replicate"),
    "constant": (our_cv2.BORDER_CONSTANT, "constant", "constant"),
    "wrap": (None, "wrap", "circular"),
}


class _Call(NamedTuple):
    name: str
    parameter: Any  # a sigma, a size, or the kernel of every axis
    weights: np.ndarray
    x: np.ndarray
    layout: str
    border: str

    @property
    def axes(self) -> list[int]:
        return [axis for axis, letter in enumerate(self.layout) if letter in "DHW"]


def _draw(rng: np.random.Generator) -> _Call:
    layout = one_of(rng, _LAYOUTS)
    dtype = "float32" if layout.startswith("N") else one_of(rng, _TYPES)
    lengths = {"N": round(spread(rng, 1, 8)), "C": rng.choice([3, 3, 3, 4, 2] if layout == "HWC" else [1, 3, 16])}
    shape = [lengths.get(letter) or round(spread(rng, SHORTEST_SIDE, _LONGEST[layout])) for letter in layout]
    x = (rng.random(shape, np.float32) * {"uint8": 256, "uint16": 4096, "int16": 2000}.get(dtype, 1)).astype(dtype)
    name, parameter = one_of(rng, {"gaussian": 0.5, "box_filter": 0.25, "correlate": 0.25}), None
    if name == "gaussian":
        parameter = round(spread(rng, 0.5, 8), 2)
        weights = np.frombuffer(gaussian_kernel(parameter, 0, int(4 * parameter + 0.5))[1])
    elif name == "box_filter":
        weights = np.full(size := round(spread(rng, 2, 31)), 1 / size)
    else:
        weights = rng.dirichlet(np.ones(round(spread(rng, 2, 21))))
    parameter = parameter or (len(weights) if name == "box_filter" else weights)
    return _Call(name, parameter, weights, x, layout, one_of(rng, _BORDER_SHARES))


def _as_opencv(call: _Call, cv2: Any) -> Run:
    border, is_row = _BORDERS[call.border][0], call.layout == "W"
    if border is None or "D" in call.layout:
        raise Unavailable
    ksize = len(call.weights), 1 if is_row else len(call.weights)
    if call.name == "gaussian":
        one = functools.partial(cv2.GaussianBlur, ksize=ksize, sigmaX=call.parameter, borderType=border)
    elif call.name == "box_filter":
        one = functools.partial(cv2.blur, ksize=ksize, borderType=border)
    else:
        down = np.ones(1) if is_row else call.weights
        one = functools.partial(cv2.sepFilter2D, ddepth=-1, kernelX=call.weights, kernelY=down, borderType=border)
    if call.layout != "NCHW":
        return functools.partial(one, call.x[None] if is_row else call.x)

    def each_plane() -> np.ndarray:
        result = np.empty_like(call.x)
        for plane, out in zip(*(each.reshape(-1, *call.x.shape[2:]) for each in (call.x, result)), strict=True):
            one(plane, dst=out)
        return result

    return each_plane


def _scipy(call: _Call) -> Run:
    from scipy import ndimage

    mode = _BORDERS[call.border][1]
    if call.name != "correlate":
        function = ndimage.gaussian_filter if call.name == "gaussian" else ndimage.uniform_filter
        return functools.partial(function, call.x, call.parameter, mode=mode, axes=call.axes)
    return lambda: functools.reduce(
        lambda x, axis: ndimage.correlate1d(x, call.weights, axis, mode=mode), call.axes, call.x
    )


def _torch(call: _Call) -> Peer:
    """A padded copy, and one depthwise convolution for each axis."""
    torch, mode, count, rank = peers.torch(), _BORDERS[call.border][2], len(call.weights), len(call.axes)
    if mode is None or call.x.dtype.kind != "f":
        raise Unavailable
    x, functional = torch.from_numpy(call.x), torch.nn.functional
    x = x.permute(2, 0, 1)[None] if call.layout == "HWC" else x[(None,) * (rank + 2 - x.ndim)]
    weights, convolve = torch.tensor(call.weights, dtype=x.dtype), getattr(functional, f"conv{rank}d")
    shapes = [[count if each == axis else 1 for each in range(rank)] for axis in range(rank)]
    kernels = [weights.view(shape).expand(x.shape[1], 1, *shape).contiguous() for shape in shapes]

    def run() -> Any:
        padded = functional.pad(x, [count // 2, (count - 1) // 2] * rank, mode)
        return functools.reduce(lambda y, kernel: convolve(y, kernel, groups=x.shape[1]), kernels, padded)

    return Peer(run, lambda y: y[0].permute(1, 2, 0) if call.layout == "HWC" else y.reshape(call.x.shape))


def case(rng: np.random.Generator) -> tuple[str, Case]:
    call = _draw(rng)
    parameter = [call.weights] * len(call.axes) if call.name == "correlate" else call.parameter
    ours: Run = functools.partial(getattr(xk, call.name), call.x, parameter, layout=call.layout, border=call.border)
    is_adapted = call.layout in ("HW", "HWC") and call.border != "wrap" and rng.random() < 0.3
    rivals = {
        "OpenCV": lambda: Peer(_as_opencv(call, peers.opencv()), lambda y: y.reshape(call.x.shape)),
        "SciPy": lambda: _scipy(call),
        "torch": lambda: _torch(call),
    }
    # SciPy cuts off an integer's fraction after each axis, and OpenCV rounds a Gaussian's weights.
    tolerance = 1e-5 if call.x.dtype.kind == "f" else 2 + math.ceil(len(call.axes) / 2)
    label = f"{'cv2 ' * is_adapted}{call.name} {call.x.dtype} {call.layout} {'x'.join(map(str, call.x.shape))}"
    return (
        f"{label}, {len(call.weights)} taps, {call.border}",
        Case(_as_opencv(call, our_cv2) if is_adapted else ours, rivals, 2 * call.x.nbytes, tolerance=tolerance),
    )
