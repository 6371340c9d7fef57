"""The variants of the resampling kernels."""

import functools
from collections.abc import Sequence
from typing import Literal, NamedTuple

from xkern.core.dtypes import DType, bool_, float32, float64, int64, uint8, uint64, unsigned
from xkern.cuda.jit.emit import Formula
from xkern.cuda.jit.program import Definitions
from xkern.cuda.resample import arguments
from xkern.cuda.runtime import launch
from xkern.cuda.runtime.post import PostOps
from xkern.formulas import masking
from xkern.formulas.convert import convert
from xkern.formulas.graph import Graph
from xkern.formulas.remap import REFLECT, reads_fill, vote_on_labels
from xkern.formulas.taps import NUMBERS, Rule, graphs, sample_of
from xkern.formulas.value import Value, fma, where

SPREAD = 4  # single elements that a thread takes together, where it cannot take a pack


def side_by_side(work: DType) -> int:
    """Columns of `walk`, or rows of `rows_first`: as many as one access to shared memory holds."""
    return min(16 // work.itemsize, 4)


def _element(bits: Value, dtype: DType) -> Value:
    return bits.astype(unsigned(dtype.itemsize)).view(dtype)


class Rules(NamedTuple):
    """The distinct ones of a call."""

    rules: tuple[Rule, ...]
    work: DType
    index_type: DType
    transposed: bool
    has_border: bool  # or else the edges repeat

    def definitions(self) -> Definitions:
        names: dict[str, DType | int | Formula] = {
            **{"Index": self.index_type, "Weight": self.work, "TRANSPOSED": self.transposed},
            **{"RULES": len(self.rules), "NORMALISES": any(rule.normalises for rule in self.rules)},
            **{"LISTED": any(rule.is_listed for rule in self.rules), "BORDERED": self.has_border},
            **{"sample_of": Formula(sample_of, *[int64] * 5), "reads_fill": Formula(reads_fill, *[int64] * 3)},
            "FIRST_PERIODIC": REFLECT,
        }
        for number in range(3):
            pair = graphs(self.rules[number], self.work) if number < len(self.rules) else (None, None)
            inputs = (int64, int64, int64, (float64, NUMBERS))
            names[f"window_{number}"] = Formula(functools.partial(_window, pair[0]), *inputs)
            names[f"weight_{number}"] = Formula(functools.partial(_weight, pair[1]), int64, *inputs)
        return names


def _window(graph: Graph | None, output: Value, source: Value, size: Value, numbers: list[Value]) -> list[Value]:
    return [each.astype(int64) for each in graph(output, source, size, *numbers)] if graph else [output] * 3


def _weight(
    graph: Graph | None, index: Value, output: Value, source: Value, size: Value, numbers: list[Value]
) -> Value:
    return graph(index, output, source, size, *numbers)[0] if graph else numbers[0]


class _Divided(NamedTuple):
    value: Value
    is_missing: Value


class Variant(NamedTuple):
    source: DType
    target: DType
    index_type: DType
    copies: bool
    weighs_by: Literal["presence", "alpha"] | None
    image_room: int
    is_volume: bool
    fills: bool  # whether an output may be outside
    may_be_empty: bool  # whether one may have no taps
    chunk: int  # taps that are fetched together
    long_chains: bool  # whether one may need more than a chunk
    post_ops: PostOps
    votes: bool  # on labels, which only `direct` and `ruled` do
    width: int = 1  # elements in a pack
    packed_operands: int = 0  # a bit for each operand that is read in packs

    @property
    def work(self) -> DType:
        return self.post_ops.work

    @property
    def parts(self) -> int:
        """Chains for each element."""
        return 2 if self.weighs_by else 1

    def _weigh(self, sample: Value, alpha: Value, nodata: Value) -> Sequence[Value]:
        if self.weighs_by == "presence":
            return masking.weighed_by_presence(sample, _element(nodata, self.source), self.work)
        return masking.weighed_by_alpha(sample, alpha, self.work) if self.weighs_by else [convert(sample, self.work)]

    def _divided(self, sums: Sequence[Value], is_alpha: Value, least: Value) -> _Divided:
        if self.weighs_by == "presence":
            return _Divided(*masking.mean_of_present(sums[0], sums[1], least))
        value = where(is_alpha, sums[1], masking.straight_colour(*sums)) if self.weighs_by else sums[0]
        return _Divided(value, is_alpha.like(False))

    def _voted(self, labels: Sequence[Value], weights: Sequence[Value]) -> Value:
        """The labels have W fastest, and the weights are a pair for each of W, H and D."""
        if not self.votes:
            return labels[0]

        def read_row(taps: tuple[int, ...]) -> list[Value]:
            first = sum(tap << axis for axis, tap in enumerate(taps, 1))
            return [*labels[first : first + 2]]

        return vote_on_labels(read_row, [weights[i : i + 2] for i in range(0, 4 + 2 * self.is_volume, 2)], 1)[0]

    def _narrowed(self, value: Value, is_missing: Value, nodata: Value) -> Value:
        return where(is_missing, _element(nodata, self.target), convert(value, self.target))

    def definitions(self) -> Definitions:
        work, weight = self.work, float32 if self.copies else self.work
        is_unsigned = self.source.kind == "u" and not self.copies
        return {
            **{"In": self.source, "Weight": weight, "Out": self.target, "Index": self.index_type},
            **self.post_ops.definitions(),
            **{"PARTS": self.parts, "ALPHA": self.weighs_by == "alpha", "VOLUME": self.is_volume},
            **{"MANY": self.image_room > 1, "IMAGE_ROOM": self.image_room},
            **{"UNSIGNED_SAMPLES": is_unsigned, "PLAIN_BYTES": (self.source, work, self.parts) == (uint8, float32, 1)},
            **{"FILLS": self.fills, "MAY_BE_EMPTY": self.may_be_empty},
            **{"CHUNK": self.chunk, "LONG_CHAINS": self.long_chains},
            **{"WIDTH": self.width, "PACKED_OPERANDS": self.packed_operands},
            "weigh": Formula(self._weigh, self.source, self.source, uint64),
            "multiply_add": Formula((lambda a, b, c: b) if self.copies else fma, weight, work, work),
            "divided": Formula(self._divided, (work, self.parts), bool_, weight),
            "VOTES": self.votes,
            "voted": Formula(self._voted, (work, 8), (weight, 6)),
            "as_work": Formula(lambda bits: _element(bits, work), uint64),
            "narrowed": Formula(self._narrowed, work, bool_, uint64),
        }


@launch.kernel("resample_taps", arguments.TapsArguments)
def taps(rules: Rules) -> Definitions:
    return rules.definitions()


@launch.kernel("resample_direct", arguments.DirectArguments)
def direct(variant: Variant, rows_first: bool) -> Definitions:
    return {**variant.definitions(), "ROWS_FIRST": rows_first}


@launch.kernel("resample_ruled", arguments.RuledArguments)
def ruled(variant: Variant, rows_first: bool, rules: Rules) -> Definitions:
    return {**variant.definitions(), **rules.definitions(), "ROWS_FIRST": rows_first}


@launch.kernel("resample_walk", arguments.WalkArguments)
def walk(variant: Variant) -> Definitions:
    return {**variant.definitions(), "COLUMNS": side_by_side(variant.work)}


@launch.kernel("resample_rows_first", arguments.RowsFirstArguments)
def rows_first(variant: Variant) -> Definitions:
    return {**variant.definitions(), "LINES": side_by_side(variant.work), "SPREAD": SPREAD}
