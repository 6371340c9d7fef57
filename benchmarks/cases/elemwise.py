import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

import xkern as xk
from benchmarks import peers
from benchmarks.case import Case, Run, Sweep, on_gpu, tiny

FEATURES, BIAS = (16, 64, 56, 56), (1, 64, 1, 1)
GPU_BATCH = 8  # times the CPU's, which fills a large GPU


class Problem(NamedTuple):
    mode: str
    dtype: str
    a: tuple[int, ...]
    b: tuple[int, ...]
    transposed: bool = False


PROBLEMS = {
    "add, float32, 16M": Problem("add", "float32", (1 << 24,), (1 << 24,)),
    "add, bias": Problem("add", "float32", FEATURES, BIAS),
    "fuse_add_relu, bias": Problem("fuse_add_relu", "float32", FEATURES, BIAS),
    "fuse_add_tanh, bias": Problem("fuse_add_tanh", "float32", FEATURES, BIAS),
    "fuse_add_h_swish, bias, float16": Problem("fuse_add_h_swish", "float16", FEATURES, BIAS),
    **{
        mode: Problem(mode, "float32", FEATURES, FEATURES)
        for mode in ("fuse_add_sigmoid", "gelu_grad", "log_sum_exp", "atan2", "pow")
    },
    "silu_grad, bfloat16": Problem("silu_grad", "bfloat16", FEATURES, FEATURES),
    "floor_div, int32": Problem("floor_div", "int32", FEATURES, FEATURES),
    "rmulh, int8": Problem("rmulh", "int8", FEATURES, FEATURES),
    "mul, (1080, 1920, 3) by (3,)": Problem("mul", "float32", (1080, 1920, 3), (3,)),
    "sub, 2048² and a transposed 2048²": Problem("sub", "float32", (2048, 2048), (2048, 2048), transposed=True),
}


def _with_numpy(np: Any) -> dict[str, Callable[[Any, Any], Any]]:
    """CuPy spells these as NumPy does. Temporaries are reused, as a careful user would."""

    def h_swish(a: Any, b: Any) -> Any:
        z = a + b
        return np.clip(z + 3, 0, 6) * z / 6

    return {
        "add": np.add,
        "sub": np.subtract,
        "mul": np.multiply,
        "fuse_add_relu": lambda a, b: np.maximum(z := a + b, 0, out=z),
        "fuse_add_tanh": lambda a, b: np.tanh(z := a + b, out=z),
        "fuse_add_h_swish": h_swish,
        "fuse_add_sigmoid": lambda a, b: 1 / (1 + np.exp(-(a + b))),
        "log_sum_exp": np.logaddexp,
        "atan2": np.arctan2,
        "pow": np.power,
        "floor_div": np.floor_divide,
        "rmulh": lambda a, b: np.minimum((a.astype(np.int16) * b + 64) >> 7, 127).astype(np.int8),
    }


def _with_torch(torch: Any) -> dict[str, Callable[[Any, Any], Any]]:
    return {
        "add": torch.add,
        "sub": torch.sub,
        "mul": torch.mul,
        "fuse_add_relu": lambda a, b: (a + b).relu_(),
        "fuse_add_tanh": lambda a, b: (a + b).tanh_(),
        "fuse_add_h_swish": lambda a, b: torch.nn.functional.hardswish(a + b, inplace=True),
        "fuse_add_sigmoid": lambda a, b: (a + b).sigmoid_(),
        "gelu_grad": lambda a, b: torch.ops.aten.gelu_backward(b, a),
        "silu_grad": lambda a, b: torch.ops.aten.silu_backward(b, a),
        "log_sum_exp": torch.logaddexp,
        "atan2": torch.atan2,
        "pow": torch.pow,
        "floor_div": torch.floor_divide,
        "rmulh": lambda a, b: a.short().mul_(b).add_(64).bitwise_right_shift_(7).clamp_(max=127).to(torch.int8),
    }


_WITH_NUMEXPR = {
    "add": "a + b",
    "sub": "a - b",
    "mul": "a * b",
    "fuse_add_relu": "where(a + b > 0, a + b, 0)",
    "fuse_add_tanh": "tanh(a + b)",
    "fuse_add_sigmoid": "1 / (1 + exp(-(a + b)))",
    "atan2": "arctan2(a, b)",
    "pow": "a ** b",
}


def _random(shape: tuple[int, ...], dtype: str, seed: int = 0) -> np.ndarray:
    rng = np.random.default_rng(seed)
    if "int" in dtype:
        return rng.integers(max(np.iinfo(dtype).min, -30000), min(np.iinfo(dtype).max, 30000), shape, dtype) | 1
    return rng.standard_normal(shape, np.float32).astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)


def _case(problem: Problem, device: str) -> Case:
    mode, dtype, a_shape, b_shape, transposed = problem
    if device == "cuda":
        scaled = tiny(tuple(2 * n for n in a_shape)) if transposed else on_gpu(a_shape, GPU_BATCH)
        a_shape, b_shape = scaled, scaled if b_shape == a_shape else tiny(b_shape)
    a, b = _random(a_shape, dtype), _random(b_shape, dtype, 1)
    a = np.abs(a) + np.float32(0.5) if mode == "pow" else a
    a, b = (a, b) if device == "cpu" else (xk.to_device(a, device), xk.to_device(b, device))
    b = b.T if transposed else b

    def torch(wrap: Callable[[Any], Any] = lambda function: function) -> Run:
        return functools.partial(wrap(_with_torch(peers.torch())[mode]), peers.tensor(a), peers.tensor(b))

    rivals: dict[str, Any] = {"torch": torch}
    if mode in _with_numpy(np):
        module = "numpy" if device == "cpu" else "cupy"
        rivals[module] = lambda: functools.partial(_with_numpy(__import__(module))[mode], a, b)
    if device == "cuda":
        rivals["torch.compile"] = lambda: torch(peers.compiled)
    elif mode in _WITH_NUMEXPR:
        rivals["numexpr"] = lambda: functools.partial(peers.numexpr().evaluate, _WITH_NUMEXPR[mode], {"a": a, "b": b})
    tolerance = {"float16": 2e-3, "bfloat16": 1e-2}.get(dtype, 1e-5)
    return Case(lambda: xk.elemwise(mode, a, b), rivals, 2 * a.nbytes + b.nbytes, tolerance=tolerance)


def cpu_cases() -> Iterator[tuple[str, Callable[[], Case]]]:
    for name, problem in PROBLEMS.items():
        yield name, functools.partial(_case, problem, "cpu")


def gpu_cases() -> Iterator[tuple[str, Callable[[], Case]]]:
    for name, problem in PROBLEMS.items():
        yield name, functools.partial(_case, problem, "cuda")


def _point(
    dtype: str,
    a_shape: tuple[int, ...],
    b_shape: tuple[int, ...],
    mode: str = "add",
    view: Any = ...,
    in_place: bool = False,
) -> Callable[[], tuple[Run, int]]:
    """The work is the result's bytes."""

    def build() -> tuple[Run, int]:
        a, b = _random(a_shape, dtype), _random(b_shape, dtype, 1)
        b = b.T if view == "T" else b[view]
        return (lambda: xk.elemwise(mode, a, b, out=a if in_place else None)), a.nbytes

    return build


def sweeps() -> Iterator[Sweep]:
    size, widths = 1 << 21, (1, 2, 3, 4, 5, 7, 8, 13, 16, 24, 33, 47, 48, 64, 100, 191, 193, 1000)
    for dtype in ("float32", "uint8"):
        yield Sweep(f"{dtype} (N, C) + (C,), by C", {str(c): _point(dtype, (size // c, c), (c,)) for c in widths})
        yield Sweep(
            f"{dtype} (N, C) + (N, 1), by C", {str(c): _point(dtype, (size // c, c), (size // c, 1)) for c in widths}
        )
        yield Sweep(
            f"{dtype} (N, 61, S, S) + (61, 1, 1), by S",
            {str(s): _point(dtype, (size // (61 * s * s), 61, s, s), (61, 1, 1)) for s in (1, 2, 3, 5, 7, 14, 27, 57)},
        )
        yield Sweep(
            f"{dtype} (N, C) + transposed, by C",
            {str(c): _point(dtype, (size // c, c), (c, size // c), view="T") for c in widths[1:]},
        )
    yield Sweep("add, by size", {str(n): _point("float32", (n,), (n,)) for n in (100003, 300007, 1000003, 3000017)})
    types = ("int8", "uint16", "float16", "bfloat16", "int32", "float32", "int64", "float64")
    yield Sweep("mul, by type", {dtype: _point(dtype, (size,), (size,), "mul") for dtype in types})
    yield Sweep(
        "fuse_add_tanh, by view",
        {
            "dense": _point("float32", (size,), (size,), "fuse_add_tanh"),
            "in place": _point("float32", (size,), (size,), "fuse_add_tanh", in_place=True),
            "reversed": _point("float32", (size,), (size,), "fuse_add_tanh", slice(None, None, -1)),
            "every other": _point("float32", (size,), (2 * size,), "fuse_add_tanh", slice(None, None, 2)),
        },
    )
