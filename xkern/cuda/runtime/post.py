"""Post-ops, for each family that takes them. A whole chain is printed as one device function."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np

from xkern.core.dtypes import DType, int32, uint64, unsigned
from xkern.core.view import View
from xkern.cuda.jit.emit import Formula
from xkern.cuda.jit.parameters import Memory
from xkern.cuda.jit.program import Definitions
from xkern.formulas.convert import convert
from xkern.formulas.graph import Graph
from xkern.formulas.value import Value
from xkern.plans.resample_operations import Step


class Strides(NamedTuple):
    n: int
    block: int
    d: int
    h: int
    w: int
    lane: int


class Operand(NamedTuple):
    at: Annotated[Memory, "const char*"]
    strides: Strides


class Post(NamedTuple):
    """The kernel's argument."""

    operands: Annotated[Sequence[Operand], "OPERAND_ROOM"]
    scalars: Annotated[Sequence[Annotated[float, "Work"]], "SCALAR_ROOM"]

    @staticmethod
    def of(steps: Sequence[Step], memory: Sequence[View | np.ndarray]) -> "Post":
        arrays = [operand for step in steps for operand in step.operands]
        operands = [Operand(at, Strides(*each.strides)) for at, each in zip(memory, arrays, strict=True)]
        scalars = [each for step in steps if _takes_scalars(step.formula) for each in (step.alpha, step.beta)]
        return Post(operands, scalars)


def _takes_scalars(formula: Graph) -> bool:
    """No post-op with several operands has any. Room for them would make 32 such outgrow a kernel's arguments."""
    return len(formula.inputs) < 5


class PostOps(NamedTuple):
    """What the kernel is compiled for."""

    work: DType
    formulas: tuple[Graph, ...]
    operands: tuple[DType, ...]

    @staticmethod
    def of(steps: Sequence[Step], work: DType) -> "PostOps":
        operands = tuple([operand.dtype for step in steps for operand in step.operands])
        return PostOps(work, tuple([step.formula for step in steps]), operands)

    def _apply(self, v: Value, scalars: Sequence[Value], words: Sequence[Value]) -> Value:
        numbers = iter(scalars)
        bits = zip(words, self.operands, strict=False)
        operands = (convert(word.astype(unsigned(dtype.itemsize)).view(dtype), self.work) for word, dtype in bits)
        for formula in self.formulas:
            alpha, beta = (next(numbers), next(numbers)) if _takes_scalars(formula) else (v, v)
            (v,) = formula(v, alpha, beta, *[next(operands) for _ in formula.inputs[3:]])
        return v

    def definitions(self) -> Definitions:
        """`post_ops(v, post.scalars, words)` takes each operand's bits; `operand_sizes(0)` counts their bytes."""
        sizes = [dtype.itemsize for dtype in self.operands] or [0]
        scalars = max(1, 2 * sum(map(_takes_scalars, self.formulas)))
        return {
            "Work": self.work,
            "OPERANDS": len(self.operands),
            "OPERAND_ROOM": len(sizes),
            "SCALAR_ROOM": scalars,
            "operand_sizes": Formula(lambda unused: [unused.like(size) for size in sizes], int32),
            "post_ops": Formula(self._apply, self.work, (self.work, scalars), (uint64, len(sizes))),
        }
