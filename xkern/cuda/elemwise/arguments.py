"""The parameters of the elementwise kernels, which move every element as an unsigned integer."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

from xkern.core.dtypes import DType, uint64, unsigned
from xkern.core.view import CPU, View
from xkern.cuda.jit.emit import Formula
from xkern.cuda.jit.parameters import Divider, Int, Memory
from xkern.cuda.jit.program import Definitions
from xkern.cuda.runtime import launch
from xkern.formulas.graph import Graph
from xkern.formulas.value import Value

NUMBER, FLAT, ROWS, REPEATED, SCATTERED = range(5)  # as in elemwise.cuh
WOUND = 8  # as in elemwise_sums.cu
PACK_BYTES = 16
_LEAST_RANK = 4  # so that the usual ranks share a variant
_MOST_UNROLLED_OPERATIONS = 4096  # of all copies of a formula in a kernel. More take long to compile, and gain nothing


class Nest(NamedTuple):
    """One array's axes, fastest first."""

    rank: Int
    sizes: Annotated[Sequence[Divider], "RANK"]
    strides: Annotated[Sequence[int], "RANK"]


class Place(NamedTuple):
    """The strides of the two axes that a kernel treats apart, if it has such, and the other axes."""

    row: int
    column: int
    nest: Nest


class Input(NamedTuple):
    at: Annotated[Memory, "const void*"]
    number: Annotated[int, "uint64"]  # the bits that stand for a null pointer
    place: Place


class Output(NamedTuple):
    at: Annotated[Memory, "void*"]
    place: Place


Inputs = Annotated[Sequence[Input], "INPUTS"]
Outputs = Annotated[Sequence[Output], "OUTPUTS"]


class PackArguments(NamedTuple):
    outputs: Outputs
    inputs: Inputs
    total: int


class TileArguments(NamedTuple):
    outputs: Outputs
    inputs: Inputs
    height: int
    width: int
    across: Divider
    down: Divider


class SumArguments(NamedTuple):
    outputs: Outputs
    inputs: Inputs
    terms: int  # of each whole sum
    sums: int
    parts: Divider  # of the grid's faster dimension: runs of terms if neighbours are summed, or else blocks of sums
    sharing_bits: Int  # log2 of the threads that share a run


def own_nest(shape: Sequence[int], strides: Sequence[int]) -> Nest:
    """Merges one array's axes, which often goes further than for all arrays together."""
    sizes: list[int] = []
    steps: list[int] = []
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        if sizes and stride == steps[-1] * sizes[-1]:
            sizes[-1] *= size
        elif size != 1:
            sizes.append(size)
            steps.append(stride)
    sizes, steps = sizes or [1], steps or [1]
    return Nest(len(sizes), sizes, steps) if len(sizes) > 1 else Nest(1, [*sizes, 1], [*steps, 0])


def operands(views: Sequence[View], places: Sequence[Place], outputs: int) -> tuple[list[Output], list[Input]]:
    """The first so many views are written. An input that is one number on the host is passed by value."""

    def read(view: View, place: Place) -> Input:
        if view.place != CPU:
            return Input(view, 0, place)
        return Input(None, int(view.restride((), ()).retype(unsigned(view.dtype.itemsize)).to_numpy()), place)

    return list(map(Output, views[:outputs], places)), list(map(read, views[outputs:], places[outputs:]))


def unrolled(formula: Graph, wanted: int) -> int:
    """Returns how many elements a thread does at once: a power of two, `wanted` unless the formula is long."""
    return min(wanted, 1 << max(_MOST_UNROLLED_OPERATIONS // (formula.operations or 1), 1).bit_length() - 1)


class Variant(NamedTuple):
    formula: Graph
    index_type: DType
    rank: int
    reaches: tuple[int, ...]  # of the results that are written whole, and then of the inputs

    @staticmethod
    def of(formula: Graph, views: Sequence[View], places: Sequence[Place], reaches: Sequence[int]) -> "Variant":
        rank = max(_LEAST_RANK, *(place.nest.rank for place in places))
        return Variant(formula, launch.index_type(*views), rank, tuple(reaches))

    def _on_words(self, *words: Value) -> list[Value]:
        results = self.formula(*[word.view(dtype) for word, dtype in zip(words, self.formula.inputs, strict=True)])
        return [each.view(unsigned(each.dtype.itemsize)).astype(uint64) for each in results]

    def definitions(self) -> Definitions:
        inputs = [unsigned(dtype.itemsize) for dtype in self.formula.inputs]
        written = [unsigned(dtype.itemsize) for dtype in self.formula.results[: len(self.reaches) - len(inputs)]]

        def listed(template: str, types: Sequence[DType], reaches: Sequence[int]) -> str:
            return ", ".join(f"{template}<{i}, {dtype.name}, {reaches[i]}>" for i, dtype in enumerate(types))

        return {
            **{"Index": self.index_type, "RANK": self.rank},
            **{"INPUTS": len(inputs), "OUTPUTS": len(self.formula.outputs)},
            "READERS": listed("Reader", inputs, self.reaches[len(written) :]),
            "WRITERS": listed("Writer", written, self.reaches),
            "formula": Formula(self._on_words, *inputs),
        }
