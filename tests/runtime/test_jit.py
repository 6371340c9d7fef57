"""Graphs, and the checks on routines."""

import numpy as np
import pytest

from xkern.core.dtypes import float32, float64, int64
from xkern.cpu.jit import Signature, source
from xkern.cpu.runtime import launch
from xkern.cpu.simd.memory import Pointer
from xkern.formulas.graph import record
from xkern.formulas.on_arrays import evaluate
from xkern.formulas.value import rarely, repeat


def test_a_graph_shares_equal_nodes_and_drops_dead_ones():
    def wasteful(a, b):
        a * 7
        return (a + b) * (a + b)

    graph = record(wasteful, float32, float32)
    assert [node.operation for node in graph.nodes] == ["input", "input", "add", "mul"]
    assert (
        graph == record(lambda a, b: (total := a + b) * total, float32, float32) != record(wasteful, float64, float64)
    )
    assert record(lambda a: a + 0.0, float32) != record(lambda a: a + -0.0, float32)


def test_a_graph_keeps_its_branches_and_loops():
    def formula(x):
        halved = repeat(lambda y: y > 10, lambda y: y * 0.5, x)
        return rarely(x < 0, lambda: x * x, halved) + x * x

    assert evaluate(record(formula, float64), [-3, 4, 48])[0].tolist() == [18, 20, 6 + 48**2]


@Signature
def _write(target: Pointer, number: int) -> None:
    """Stores a number."""


def test_a_routine_and_its_callers_must_match_their_signature():
    @_write.routine
    def swapped():
        def write(number: int, target: Pointer):
            target[0] = number

        return source(write, target=int64)

    @launch.kernel
    def forgetful():
        def loop(first: int, last: int, scratch: Pointer, routine: int):
            _write(routine, scratch)

        return source(loop, scratch=np.dtype("int64"))

    with pytest.raises(TypeError, match=r"takes \(Pointer int\), but swapped has \(int Pointer\)"):
        swapped()
    with pytest.raises(Exception, match=r"takes \(Pointer int\), but a call has \(Pointer\)"):
        forgetful()
