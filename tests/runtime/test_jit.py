"""Graphs, and the checks on routines."""

import collections
import re
import weakref

import numpy as np
import pytest

from tests.support.process import python
from xkern.core.dtypes import float32, float64, int64
from xkern.cpu import machine
from xkern.cpu.elemwise.formula import formula_routine
from xkern.cpu.jit import Signature, source, traced
from xkern.cpu.jit.compiler import optimised_module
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
    with pytest.raises(TypeError, match=r"takes \(Pointer int\), but a call has \(Pointer\)"):
        forgetful()


def test_a_failure_of_the_compiler_names_the_versions():
    script = "import sys, xkern; sys.modules['numba.core.callconv'] = None; xkern.binary.add([1], [2])"
    with pytest.raises(AssertionError, match=r"could not compile .* with numba 0.* llvmlite .* their internals"):
        python(script, XKERN_CACHE_DIR="")


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64"])
def test_a_masked_access_fills_whole_registers(dtype):
    """LLVM pads the mask of any other, and may lose that padding."""

    def copy(out: Pointer, at: Pointer, count: int):
        move(out, at, count)

    @traced
    def move(out, at, count):
        for lanes in (2, 3, 4, 6, 8, 12, 16, 24):
            (out + 100 * lanes).store((at + 100 * lanes).load(lanes, count), count)

    module, _ = optimised_module(copy, dict.fromkeys(("out", "at"), np.dtype(dtype)), False)
    widths = {int(n) * int(bits) for n, bits in re.findall(r"masked\.(?:load|store)\.v(\d+)[if](\d+)", str(module))}
    assert widths <= {128, 256, 512, 1024, 2048} and (widths or not machine.has("avx512bw"))


def test_a_formula_that_nothing_uses_is_unloaded(monkeypatch):
    monkeypatch.setattr(formula_routine, "_recent", collections.deque(maxlen=1))
    graphs = [record(lambda x, n=n: x * n + x, float32) for n in (1.25, 2.25, 3.25)]
    kept = formula_routine(graphs[0], (), 0)
    dropped = weakref.ref(formula_routine(graphs[1], (), 0))
    formula_routine(graphs[2], (), 0)
    assert dropped() is None and formula_routine(graphs[0], (), 0) is kept
