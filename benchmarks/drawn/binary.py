"""Plain binary operators on NumPy arrays, drawn at random."""

import functools

import numpy as np

import xkern as xk
from benchmarks import peers
from benchmarks.case import Case, Run
from benchmarks.drawn.formulas import draw_shapes

TYPES = ("float32", "float64", "float16", "uint8", "int16", "int32", "int64")
_TYPE_SHARES = (0.45, 0.15, 0.05, 0.12, 0.05, 0.1, 0.08)
# The names that NumPy and torch share. Their comparisons give bools, and xkern's the operands' type.
_FOR_ALL = {"add": "add", "sub": "subtract", "mul": "multiply", "max": "maximum", "min": "minimum", "lt": "less"}
_FOR_FLOATS = {**_FOR_ALL, "true_div": "divide", "pow": "pow"}
_FOR_INTEGERS = {**_FOR_ALL, "floor_div": "floor_divide", "mod": "remainder"}


def case(rng: np.random.Generator) -> tuple[str, Case]:
    shapes, dtype = draw_shapes(rng, 2), np.dtype(rng.choice(TYPES, p=_TYPE_SHARES))
    names = _FOR_FLOATS if dtype.kind == "f" else _FOR_INTEGERS
    mode, is_transposed = str(rng.choice(list(names))), rng.random() < 0.1
    a, b = (np.array(rng.uniform(1, 3 if dtype.kind == "f" else 100, shape), dtype) for shape in shapes)
    a = np.asfortranarray(a) if is_transposed else a
    sizes = ["x".join(map(str, shape)) or "()" for shape in shapes]

    def in_torch() -> Run:
        return functools.partial(getattr(peers.torch(), names[mode]), peers.tensor(a), peers.tensor(b))

    rivals = {"NumPy": lambda: functools.partial(getattr(np, names[mode]), a, b), "torch": in_torch}
    tolerance = 0 if dtype.kind != "f" else 2e-3 if dtype.itemsize == 2 else 1e-5
    label = " ".join([mode, dtype.name, *sizes, *["transposed"] * is_transposed])
    return label, Case(functools.partial(xk.elemwise, mode, a, b), rivals, 2 * a.nbytes + b.nbytes, tolerance=tolerance)
