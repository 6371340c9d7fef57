"""The variants of the resampling kernels. A whole chain of post-ops is printed as one device function."""

from collections.abc import Sequence
from typing import NamedTuple

from xkern.core.dtypes import DType, float32, int32, uint64, unsigned
from xkern.cuda.jit.emit import Formula
from xkern.cuda.jit.program import Definitions
from xkern.cuda.resample.arguments import AcrossFirstArguments, DirectArguments, RowsFirstArguments
from xkern.cuda.runtime import launch
from xkern.formulas.convert import convert
from xkern.formulas.graph import Graph
from xkern.formulas.value import Value, fma

THREADS = 256


def takes_scalars(formula: Graph) -> bool:
    """Those of `select` are left out, or 32 of it would outgrow a kernel's arguments."""
    return len(formula.inputs) < 5


class Variant(NamedTuple):
    source: DType
    work: DType
    target: DType
    index_type: DType
    copies: bool
    chunk: int  # taps that are fetched together
    long_across: bool  # whether a chain along W may need more than one chunk
    width: int  # elements in a pack
    post_ops: tuple[Graph, ...]
    operands: tuple[DType, ...]
    packed_operands: int  # a bit for each operand that is read in packs

    def _apply_post_ops(self, v: Value, scalars: Sequence[Value], words: Sequence[Value]) -> Value:
        numbers = iter(scalars)
        bits = zip(words, self.operands, strict=False)
        operands = (convert(word.astype(unsigned(dtype.itemsize)).view(dtype), self.work) for word, dtype in bits)
        for formula in self.post_ops:
            alpha, beta = (next(numbers), next(numbers)) if takes_scalars(formula) else (v, v)
            (v,) = formula(v, alpha, beta, *[next(operands) for _ in formula.inputs[3:]])
        return convert(v, self.target)

    def definitions(self) -> Definitions:
        work, sizes = self.work, [dtype.itemsize for dtype in self.operands] or [0]
        weight = float32 if self.copies else work
        scalars = max(1, 2 * sum(map(takes_scalars, self.post_ops)))
        return {
            **{"In": self.source, "Work": work, "Weight": weight, "Out": self.target, "Index": self.index_type},
            **{"LONG_ACROSS": self.long_across, "CHUNK": self.chunk, "WIDTH": self.width, "THREADS": THREADS},
            **{"OPERANDS": len(self.operands), "OPERAND_ROOM": len(sizes), "SCALAR_ROOM": scalars},
            "PACKED_OPERANDS": self.packed_operands,
            "widen": Formula(lambda x: convert(x, work), self.source),
            "multiply_add": Formula((lambda a, b, c: b) if self.copies else fma, weight, work, work),
            "operand_sizes": Formula(lambda unused: [unused.like(size) for size in sizes], int32),
            "post_ops": Formula(self._apply_post_ops, work, (work, scalars), (uint64, len(sizes))),
        }


@launch.kernel("resample_direct", DirectArguments)
def direct(variant: Variant, rows_first: bool) -> Definitions:
    return {**variant.definitions(), "ROWS_FIRST": rows_first}


@launch.kernel("resample_across_first", AcrossFirstArguments)
def across_first(variant: Variant, stages: bool) -> Definitions:
    return {**variant.definitions(), "STAGED": 16 // variant.source.itemsize if stages else 0}


@launch.kernel("resample_rows_first", RowsFirstArguments)
def rows_first(variant: Variant) -> Definitions:
    return variant.definitions()
