"""OpenCV's separable filters."""

import functools
import sys
from collections.abc import Callable

import numpy as np

from xkern import post
from xkern.compat.cv2 import _arguments as arguments
from xkern.compat.cv2 import _constants as cv
from xkern.compat.cv2._arguments import Image, Pair
from xkern.core import dtypes
from xkern.core.checks import shown
from xkern.core.dtypes import DType
from xkern.core.errors import add_name
from xkern.ops import dynamo
from xkern.ops.apply import apply_or_replay
from xkern.ops.binding import pinned
from xkern.ops.filtering import FilterByKernels, KernelOptions
from xkern.ops.replay import replayed
from xkern.plans.kernels import MOST_TAPS, Kernel, gaussian_kernel, kernel_of
from xkern.plans.post import PostOps
from xkern.plans.resample_boxes import listed

_DEPTHS = dtypes.uint8, dtypes.int8, dtypes.uint16, dtypes.int16, dtypes.int32, dtypes.float32, dtypes.float64
_FILTERED = (*arguments.BLENDED, dtypes.int32)
_WEIGHT_STEPS = {dtypes.uint8: 2**8, dtypes.uint16: 2**16}  # to which a Gaussian's weights are rounded for these types
# Without a sigma, short Gaussians are these, in 256ths and up to their centres.
_SHORT_GAUSSIANS = {1: (256,), 3: (64, 128), 5: (16, 64, 96), 7: (8, 28, 56, 72), 9: (4, 13, 30, 51, 60)}
_LEAST_SIGMA = 1e-3  # whose outer weights are 0 already
_CACHED = 256


class _GaussianBlur(FilterByKernels):
    name = "cv2.GaussianBlur"


class _Blur(FilterByKernels):
    name = "cv2.blur"


class _BoxFilter(FilterByKernels):
    name = "cv2.boxFilter"


class _SepFilter2D(FilterByKernels):
    name = "cv2.sepFilter2D"


@replayed
def GaussianBlur(
    src: Image,
    ksize: Pair,
    sigmaX: float | None,
    dst: Image = None,
    sigmaY: float | None = 0,
    borderType: int | None = cv.BORDER_DEFAULT,
    hint: int | None = cv.ALGO_HINT_DEFAULT,
) -> Image:
    """Blurs by a Gaussian of `ksize`, which is (width, height). A size or a sigma of 0 follows from the other."""

    def kernels(dtype: DType) -> tuple[Kernel, Kernel]:
        arguments.flag("hint", hint, cv.ALGO_HINT_DEFAULT, "ALGO_HINT", arguments.HINTS)
        (width, height), across = _whole_pair("ksize", ksize, 0), arguments.real("sigmaX", sigmaX)
        down = arguments.real("sigmaY", sigmaY)
        return _gaussian(height, down if down > 0 else across, dtype), _gaussian(width, across, dtype)

    return _filtered(_GaussianBlur, src, -1, dst, borderType, kernels)


@replayed
def blur(
    src: Image, ksize: Pair, dst: Image = None, anchor: Pair = (-1, -1), borderType: int | None = cv.BORDER_DEFAULT
) -> Image:
    """Takes the mean over boxes of `ksize`, which is (width, height)."""
    return _filtered(_Blur, src, -1, dst, borderType, lambda dtype: _boxes(ksize, anchor, True))


@replayed
def boxFilter(
    src: Image,
    ddepth: int | None,
    ksize: Pair,
    dst: Image = None,
    anchor: Pair = (-1, -1),
    normalize: bool | None = True,
    borderType: int | None = cv.BORDER_DEFAULT,
) -> Image:
    """Takes the mean or the sum over boxes of `ksize`. A `ddepth` of -1 keeps the type."""
    is_mean = normalize is None or bool(normalize)
    return _filtered(_BoxFilter, src, ddepth, dst, borderType, lambda dtype: _boxes(ksize, anchor, is_mean))


def sepFilter2D(
    src: Image,
    ddepth: int | None,
    kernelX: Image,
    kernelY: Image,
    dst: Image = None,
    anchor: Pair = (-1, -1),
    delta: float | None = 0,
    borderType: int | None = cv.BORDER_DEFAULT,
) -> Image:
    """Correlates the rows with `kernelX` and the columns with `kernelY`, and adds `delta`."""

    def kernels(dtype: DType) -> tuple[Kernel, Kernel]:
        left, top = _whole_pair("anchor", anchor, -1)
        return _listed("kernelY", kernelY, top), _listed("kernelX", kernelX, left)

    return _filtered(_SepFilter2D, src, ddepth, dst, borderType, kernels, delta)


def _filtered(
    operator: type[FilterByKernels],
    src: Image,
    ddepth: int | None,
    dst: Image,
    borderType: int | None,
    kernels_for: Callable[[DType], tuple[Kernel, Kernel]],
    delta: float | None = 0,
) -> Image:
    if "torch._dynamo" in sys.modules and dynamo.is_tracing():
        return dynamo.outside_graph(_filtered, operator, src, ddepth, dst, borderType, kernels_for, delta)
    try:
        image, shape, dtype = arguments.image("src", src)
        border = arguments.integer("borderType", borderType, cv.BORDER_DEFAULT)
        options = _options(dtype, len(shape), arguments.integer("ddepth", ddepth, 0), border)
        kernels = kernels_for(dtype)
        if delta is not None and (added := arguments.real("delta", delta)):
            options = options._replace(post_ops=PostOps([post.eltwise("linear", 1, added)]))
        out = None if dst is None else arguments.destination(dst, shape, options.out_dtype or dtype)
    except Exception as error:  # `named` would take a third of a small call
        add_name(operator.name, error)
        raise
    result = apply_or_replay(operator, options, (image,), (kernels, None, 0), out)
    return arguments.returned(result, src) if out is None else dst


@functools.lru_cache(_CACHED)
def _options(dtype: DType, rank: int, depth: int, border_type: int) -> KernelOptions:
    dtypes.require("the dtype of src", dtype, _FILTERED)
    if not -1 <= depth < len(_DEPTHS):
        raise ValueError(f"ddepth must be -1, or one of CV_8U to CV_64F, got {shown(depth)}")
    # An array is never a part of a larger image, so it is isolated anyway.
    border = arguments.flag("borderType", border_type & ~cv.BORDER_ISOLATED, 0, "BORDER", arguments.BORDERS)
    result = None if depth < 0 else _DEPTHS[depth]
    return _pinned(KernelOptions("HWC"[:rank], (border, border), result, wide=result is dtypes.int32))


_pinned = functools.cache(pinned)


def _whole_pair(name: str, given: Pair, default: int) -> tuple[int, int]:
    x, y = given if type(given) is tuple and len(given) == 2 else arguments.pair(name, given, "a pair, x first,")
    if type(x) is int and type(y) is int:
        return x, y
    entry = f"each entry of {name}"
    return arguments.integer(entry, x, default), arguments.integer(entry, y, default)


def _start(length: int, anchor: int) -> int:
    if not 0 < length <= MOST_TAPS:
        raise ValueError(f"a kernel must have from 1 to {MOST_TAPS} weights, got {shown(length)}")
    if not -1 <= anchor < length:
        raise ValueError(f"anchor must be -1 or lie within the kernel of {length}, got {shown(anchor)}")
    return -(length // 2 if anchor < 0 else anchor)


def _boxes(ksize: Pair, anchor: Pair, is_mean: bool) -> tuple[Kernel, Kernel]:
    (width, height), (left, top) = _whole_pair("ksize", ksize, 0), _whole_pair("anchor", anchor, -1)
    return _box(height, top, is_mean), _box(width, left, is_mean)


@functools.lru_cache(_CACHED)
def _box(length: int, anchor: int, is_mean: bool) -> Kernel:
    return kernel_of(_start(length, anchor), [1 / length if is_mean else 1.0] * length)


@functools.lru_cache(_CACHED)
def _gaussian(length: int, sigma: float, dtype: DType) -> Kernel:
    if length <= 0 < sigma:
        length = round(min(sigma, MOST_TAPS) * (6 if dtype == dtypes.uint8 else 8) + 1) | 1
    if length <= 0 or length % 2 == 0:
        raise ValueError(f"each entry of ksize must be odd, or 0 with a sigma above 0, got {shown(length)}")
    start = _start(length, -1)
    if sigma <= 0 and length in _SHORT_GAUSSIANS:
        half = [each / 256 for each in _SHORT_GAUSSIANS[length]]
        return kernel_of(start, half + half[-2::-1])
    kernel = gaussian_kernel(max(sigma, _LEAST_SIGMA) if sigma > 0 else 0.15 * length + 0.35, 0, -start)
    return _coarse(kernel, _WEIGHT_STEPS[dtype]) if dtype in _WEIGHT_STEPS else kernel


def _coarse(kernel: Kernel, steps: int) -> Kernel:
    """Rounds a symmetric kernel as OpenCV does: each weight takes on the error of the one before it."""
    start, error, half = kernel[0], 0.0, list[float]()
    for weight in np.frombuffer(kernel[1])[:-start].tolist():
        wanted = weight * steps + error
        error = wanted - round(wanted)
        if half or round(wanted):  # the outermost ones mostly become 0
            half.append(round(wanted) / steps)
    return kernel_of(-len(half), [*half, 1 - 2 * sum(half), *half[::-1]])


def _listed(name: str, given: Image, anchor: int) -> Kernel:
    weights = given if type(given) is np.ndarray else np.asarray(listed(name, given))
    if weights.dtype.kind not in "iuf":
        raise TypeError(f"{name} must hold real numbers, got {shown(given)}")
    if weights.size != max(weights.shape, default=1):
        raise ValueError(f"{name} must be one row or one column, got shape {weights.shape}")
    return _finite(name, _start(weights.size, anchor), weights.astype(dtypes.float64).tobytes())


@functools.lru_cache(_CACHED)
def _finite(name: str, start: int, weights: bytes) -> Kernel:
    if not np.isfinite(np.frombuffer(weights)).all():
        raise ValueError(f"{name} must be finite, got {shown(np.frombuffer(weights).tolist())}")
    return start, weights
