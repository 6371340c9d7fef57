"""oneDNN 3's resampling and LRN on the CPU, through ctypes.

The library is $XKERN_DNNL_LIB, or else the one that the system finds. Each function prepares a primitive and returns a
call that runs it and returns its result, which is the same array each time.
"""

import ctypes
import ctypes.util
import functools
import math
import os
from typing import Any

import numpy as np

import xkern as xk
from benchmarks.case import Run, Unavailable

# Constants of dnnl_types.h.
_DATA_TYPES = {"float16": 1, "bfloat16": 2, "float32": 3, "int32": 4, "int8": 5, "uint8": 6}
_FORMAT_TAGS = {"NCW": 4, "NCHW": 5, "NCDHW": 6, "NWC": 15, "NHWC": 22, "NDHWC": 33, "nChw16c": 78, "nChw8c": 102}
_ALGORITHMS = {"nearest": 0x2FFF0, "linear": 0x2FFF1, "across": 0xAFF, "within": 0xBFF}
_TRAINING, _INFERENCE = 64, 96
_SRC, _DST, _WORKSPACE, _DIFF_SRC, _DIFF_DST = 1, 17, 64, 129, 145
_QUERY_WORKSPACE = 135


class _Argument(ctypes.Structure):
    _fields_ = (("role", ctypes.c_int), ("memory", ctypes.c_void_p))


@functools.cache
def _library() -> Any:
    try:
        library = ctypes.CDLL(os.environ.get("XKERN_DNNL_LIB") or ctypes.util.find_library("dnnl") or "libdnnl.so.3")
    except OSError as error:
        raise Unavailable(f"{error}; see docs/benchmarks.md") from None
    if hasattr(library, "omp_set_num_threads"):
        library.omp_set_num_threads(xk.get_num_threads())
    library.dnnl_version.restype = ctypes.POINTER(ctypes.c_int * 3)
    library.dnnl_primitive_desc_query_md.restype = ctypes.c_void_p
    library.dnnl_memory_desc_get_size.restype = ctypes.c_size_t
    return library


def version() -> str:
    return ".".join(map(str, _library().dnnl_version().contents))


def _create(function: str, *arguments: Any) -> ctypes.c_void_p:
    """The handles are small, and are left for the end of the process to free."""
    handle = ctypes.c_void_p()
    if status := getattr(_library(), f"dnnl_{function}")(ctypes.byref(handle), *arguments):
        raise Unavailable(f"dnnl_{function} gave status {status}")
    return handle


@functools.cache
def _engine() -> ctypes.c_void_p:
    return _create("engine_create", 1, ctypes.c_size_t(0))


def _describe(array: np.ndarray, layout: str) -> tuple[ctypes.c_void_p, np.ndarray]:
    if layout.startswith("nC"):
        sizes = (array.shape[0], array.shape[1] * array.shape[4], *array.shape[2:4])
    else:
        sizes = np.moveaxis(array, layout.index("C"), 1).shape
    details = (ctypes.c_int64 * 12)(*sizes), _DATA_TYPES[array.dtype.name], _FORMAT_TAGS[layout]
    return _create("memory_desc_create_with_tag", len(sizes), *details), np.ascontiguousarray(array)


def _aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def _resized(array: np.ndarray, size: tuple[int, ...], layout: str) -> tuple[ctypes.c_void_p, np.ndarray]:
    first = 2 if layout[1] == "C" else 1
    return _describe(_aligned((*array.shape[:first], *size, *array.shape[first + len(size) :]), array.dtype), layout)


def _plan(primitive: str, *arguments: Any) -> ctypes.c_void_p:
    return _create(f"{primitive}_primitive_desc_create", _engine(), *arguments, None)


def _bind(plan: ctypes.c_void_p, tensors: dict[int, tuple[Any, np.ndarray]], result: int) -> Run:
    primitive, stream = _create("primitive_create", plan), _create("stream_create", _engine(), 1)
    memories = [
        _Argument(role, _create("memory_create", description, _engine(), ctypes.c_void_p(array.ctypes.data)))
        for role, (description, array) in tensors.items()
    ]
    arguments, library = (_Argument * len(memories))(*memories), _library()

    def run() -> np.ndarray:
        if library.dnnl_primitive_execute(primitive, stream, len(memories), arguments):
            raise RuntimeError("oneDNN could not run the primitive")
        library.dnnl_stream_wait(stream)
        return tensors[result][1]

    return run


def resample(src: np.ndarray, size: tuple[int, ...], interpolation: str, layout: str) -> Run:
    x, y = _describe(src, layout), _resized(src, size, layout)
    plan = _plan("resampling_forward", _INFERENCE, _ALGORITHMS[interpolation], None, x[0], y[0])
    return _bind(plan, {_SRC: x, _DST: y}, _DST)


def resample_backward(grad_out: np.ndarray, src_size: tuple[int, ...], interpolation: str, layout: str) -> Run:
    dy, dx = _describe(grad_out, layout), _resized(grad_out, src_size, layout)
    common = _ALGORITHMS[interpolation], None, dx[0], dy[0]
    plan = _plan("resampling_backward", *common, _plan("resampling_forward", _TRAINING, *common))
    return _bind(plan, {_DIFF_DST: dy, _DIFF_SRC: dx}, _DIFF_SRC)


def _lrn_numbers(size: int, *reals: float) -> tuple[Any, ...]:
    return ctypes.c_int64(size), *map(ctypes.c_float, reals)


def lrn(src: np.ndarray, size: int, alpha: float, beta: float, k: float, mode: str, layout: str) -> Run:
    x, y = _describe(src, layout), _describe(_aligned(src.shape, src.dtype), layout)
    plan = _plan("lrn_forward", _INFERENCE, _ALGORITHMS[mode], x[0], y[0], *_lrn_numbers(size, alpha, beta, k))
    return _bind(plan, {_SRC: x, _DST: y}, _DST)


def lrn_backward(
    src: np.ndarray, grad_out: np.ndarray, size: int, alpha: float, beta: float, k: float, mode: str, layout: str
) -> Run:
    """Its fast kernels read what a forward pass saved. That pass runs here, untimed, to oneDNN's advantage."""
    x, dy = _describe(src, layout), _describe(grad_out, layout)
    y, dx = (_describe(_aligned(src.shape, src.dtype), layout) for _ in range(2))
    numbers = _lrn_numbers(size, alpha, beta, k)
    forward = _plan("lrn_forward", _TRAINING, _ALGORITHMS[mode], x[0], y[0], *numbers)
    saved = {}
    description = ctypes.c_void_p(_library().dnnl_primitive_desc_query_md(forward, _QUERY_WORKSPACE, 0))
    if description and (size := _library().dnnl_memory_desc_get_size(description)):
        saved[_WORKSPACE] = description, _aligned((size,), np.uint8)
        _bind(forward, {_SRC: x, _DST: y, **saved}, _DST)()
    plan = _plan("lrn_backward", _ALGORITHMS[mode], dx[0], dy[0], x[0], *numbers, forward)
    return _bind(plan, {_SRC: x, _DIFF_DST: dy, _DIFF_SRC: dx, **saved}, _DIFF_SRC)
