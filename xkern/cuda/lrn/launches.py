"""Local response normalization on a GPU."""

from collections.abc import Callable
from typing import Any

from xkern.core import dtypes
from xkern.core.dtypes import DType
from xkern.core.integers import ceil_div
from xkern.core.view import View
from xkern.cuda.jit.emit import Formula
from xkern.cuda.jit.program import Definitions
from xkern.cuda.lrn.arguments import (
    SIDES,
    StepArguments,
    Taps,
    TapsArguments,
    WalkArguments,
)
from xkern.cuda.lrn.boxes import Shape, lay_out
from xkern.cuda.runtime import launch
from xkern.formulas import lrn as formulas
from xkern.formulas.convert import convert
from xkern.formulas.lrn import Numbers
from xkern.formulas.value import Value
from xkern.plans import lrn_operations, lrn_passes
from xkern.plans.backend import Steps
from xkern.plans.lrn_operations import Normalise, Plan, Step

_THREADS, _ITEMS = 256, 4


def _formulas(dtype: DType, three_quarters: bool, index: DType) -> Definitions:
    real = dtypes.arithmetic(dtype)

    def with_numbers(function: Callable[..., Value], values: int, *options: bool) -> Formula:
        kinds: tuple[Any, ...] = (*[real] * values, (real, len(Numbers._fields)))
        return Formula(lambda *given: function(*given[:-1], Numbers(*given[-1]), *options), *kinds)

    return {
        "Index": index,
        "Data": dtype,
        "Real": real,
        "widen": Formula(lambda x: convert(x, real), dtype),
        "narrow": Formula(lambda x: convert(x, dtype), real),
        "energy": with_numbers(formulas.energy, 1),
        "decay": with_numbers(formulas.decay, 1, three_quarters),
        "shared_term": Formula(formulas.shared_term, real, real, real),
        "gradient": with_numbers(formulas.gradient, 3),
    }


@launch.kernel("lrn_walk", WalkArguments)
def _walk(dtype: DType, three_quarters: bool, index: DType, backward: bool, shape: Shape) -> Definitions:
    sizes = {name.upper(): value for name, value in shape._asdict().items()}
    return {**_formulas(dtype, three_quarters, index), **sizes, "BACKWARD": backward, "SIDES": SIDES}


@launch.kernel("lrn_step", StepArguments)
def _step(dtype: DType, three_quarters: bool, index: DType, step: Step) -> Definitions:
    return {**_formulas(dtype, three_quarters, index), "STEP": int(step), "THREADS": _THREADS, "ITEMS": _ITEMS}


@launch.kernel("lrn_taps", TapsArguments)
def _taps(real: DType, index: DType) -> Definitions:
    return {"Index": index, "Real": real, "THREADS": _THREADS}


def normalise(plan: Plan, x: View, g: View, out: View) -> Steps:
    aligned = all(launch.is_aligned(view, 16) for view in (x, g, out))
    found = None if plan.geometry.is_wide else lay_out(plan.geometry, plan.dtype.itemsize, plan.backward, aligned)
    if found is None:
        return lrn_passes.unfused(plan, x, g, out)
    if found.has_halos and Normalise(plan, x, g, out).is_in_place:
        return lrn_passes.through_temporary(plan, x, g, out)
    kernel = _walk(plan.dtype, plan.three_quarters, launch.index_type(out), plan.backward, found.shape)
    return [kernel.launch(found.blocks, found.threads, WalkArguments(out, x, g, plan.numbers, found.box, found.walk))]


def add_taps(out: View, period: int, first: lrn_operations.Taps, second: lrn_operations.Taps) -> Steps:
    arguments = TapsArguments(out, out.size, period, Taps(*first), Taps(*second))
    yield _taps(out.dtype, launch.index_type(out)).launch(ceil_div(out.size, _THREADS), _THREADS, arguments)


def apply_step(step: Step, plan: Plan, sums: View, x: View, g: View, own: View, out: View) -> Steps:
    kernel = _step(plan.dtype, plan.three_quarters and step.has_power, launch.index_type(x), step)
    arguments = StepArguments(out, sums, own, x, g, plan.numbers, x.size)
    yield kernel.launch(ceil_div(x.size, _THREADS * _ITEMS), _THREADS, arguments)
