"""Local response normalization on a GPU."""

from collections.abc import Callable
from typing import Any

from xkern.core import dtypes
from xkern.core.dtypes import DType
from xkern.core.view import View
from xkern.cuda import launch
from xkern.cuda.emit import Formula
from xkern.cuda.lrn_boxes import Launch, Shape, lay_out
from xkern.cuda.program import Definitions
from xkern.formulas import lrn as formulas
from xkern.formulas.convert import convert
from xkern.formulas.lrn import Numbers
from xkern.formulas.value import Value
from xkern.ops.lrn_plan import Plan, Step, Taps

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


@launch.kernel("lrn_walk")
def _walk(dtype: DType, three_quarters: bool, index: DType, backward: bool, shape: Shape) -> Definitions:
    sizes = {name.upper(): value for name, value in shape._asdict().items()}
    return {**_formulas(dtype, three_quarters, index), **sizes, "BACKWARD": backward}


@launch.kernel("lrn_step")
def _step(dtype: DType, three_quarters: bool, index: DType, step: Step) -> Definitions:
    return {**_formulas(dtype, three_quarters, index), "STEP": int(step), "THREADS": _THREADS, "ITEMS": _ITEMS}


@launch.kernel("lrn_taps")
def _taps(real: DType, index: DType) -> Definitions:
    return {"Index": index, "Real": real, "THREADS": _THREADS}


def _lay_out(plan: Plan, *views: View) -> Launch | None:
    aligned = all(launch.is_aligned(view, 16) for view in views)
    return lay_out(plan.geometry, plan.dtype.itemsize, plan.backward, aligned)


def can_fuse(plan: Plan, x: View, g: View, out: View) -> bool:
    """Whether `fused` takes this call. It writes over an input only if no block reads what another writes."""
    found = _lay_out(plan, x, g, out)
    return found is not None and not (found.has_halos and out.address in (x.address, g.address))


def fused(plan: Plan, x: View, g: View, out: View) -> None:
    """The whole operator or its gradient, in one pass over flat arrays."""
    found = _lay_out(plan, x, g, out)
    assert found is not None
    kernel = _walk(plan.dtype, plan.three_quarters, launch.index_type(out), plan.backward, found.shape)
    kernel.run(found.blocks, found.threads, out, x, g, plan.numbers, found.box, found.walk)


def add_taps(target: View, period: int, first: Taps, second: Taps) -> None:
    kernel = _taps(target.dtype, launch.index_type(target))
    kernel.run(-(-target.size // _THREADS), _THREADS, target, target.size, period, first, second)


def apply(step: Step, plan: Plan, sums: View, x: View, g: View, own: View, out: View) -> None:
    kernel = _step(plan.dtype, plan.three_quarters and step.has_power, launch.index_type(x), step)
    kernel.run(-(-x.size // (_THREADS * _ITEMS)), _THREADS, out, sums, own, x, g, plan.numbers, x.size)
