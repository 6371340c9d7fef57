"""From a resampling's types and rules to its bound driver, which asks here for the routines that it needs."""

import functools
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xkern.core.arrays import temporary
from xkern.core.dtypes import DType, float64, int64, is_float, uint8, uint16, uint32
from xkern.core.layouts import Axes
from xkern.core.view import View, view_of_numpy
from xkern.cpu import epilogue, machine
from xkern.cpu.jit import Routine
from xkern.cpu.resample import blend, driver, masking, shortcuts, stages
from xkern.cpu.resample.kernel import tiles
from xkern.cpu.resample.picks import pick_pixels
from xkern.cpu.resample.pixels import blend_pixels
from xkern.cpu.resample.program import Form, programmer
from xkern.cpu.resample.rules import rule_routine
from xkern.cpu.resample.schedule import Shuffles, needs_regrouped_source
from xkern.cpu.resample.shuffle import shuffle
from xkern.cpu.resample.slide import slide
from xkern.cpu.resample.tables import table_builder
from xkern.cpu.resample.transposed import blend_transposed
from xkern.cpu.resample.vote import vote
from xkern.cpu.resample.walk import has_registers_to_walk, walk
from xkern.cpu.runtime.bound_driver import BoundDriver
from xkern.formulas.graph import Graph
from xkern.formulas.remap import BORDERS
from xkern.formulas.taps import KEPT, NUMBERS, Rule, may_be_outside
from xkern.plans.backend import Steps
from xkern.plans.masking import Masking
from xkern.plans.reorder import regrouped
from xkern.plans.resample_operations import MOST_FLOAT32_SHRINK, Axis, Geometry, Plan, Step, fill_table, fixed_order

_MOST_OPERATORS = 256
_CANONICAL = Axes(*range(6))


class Recipe(NamedTuple):
    """All that chooses a call's routines."""

    rules: tuple[Rule, ...]
    transposed: bool
    source: DType
    result: DType
    work: DType
    copies: bool
    source_axes: Axes = _CANONICAL
    result_axes: Axes = _CANONICAL
    formulas: tuple[Graph, ...] = ()  # of the post-ops
    operand_types: tuple[DType, ...] = ()
    masking: int = driver.UNMASKED
    is_work_settled: bool = True  # or else the driver declines a shrink that needs float64

    @property
    def held(self) -> DType:
        """Returns the type of the elements in scratch."""
        return uint8 if self.copies else self.work

    @property
    def fills(self) -> bool:
        return not self.transposed and any(may_be_outside(rule.compiled, self.work) for rule in self.rules)

    @property
    def slides(self) -> bool:
        """Tells whether the shortcut for filters can make every tile. A kernel along D has a pass of its own."""
        are_listed = [rule.is_listed for rule in self.rules if rule is not KEPT]
        return any(are_listed) and all(are_listed) and not (self.transposed or self.masking)

    @property
    def votes(self) -> bool:
        return any(rule.votes for rule in self.rules)

    @property
    def borders(self) -> int:
        return sum(BORDERS.index(rule.border) << 3 * i for i, rule in enumerate(self.rules, 3 - len(self.rules)))

    @property
    def box_factors(self) -> set[int]:
        """Those for which `shortcuts.average_boxes` has the stages' bits."""
        is_plain = len(self.rules) == 2 and not (self.transposed or self.formulas or self.masking)
        if not is_plain or self.source != self.result:
            return set()
        factors = {2} if is_float(self.source) else {2, 4} if self.source in (uint8, uint16) else set()
        return factors & {*self.rules[0].means} & {*self.rules[1].means}

    def written(self, way: int) -> DType:
        return self.result if way in (driver.TO_RESULT, driver.STREAMED) else self.work

    def form(self, in_scratch: int) -> Form:
        if self.copies:
            return Form(uint32 if self.source.itemsize >= 4 else uint8, None)
        return Form(self.work if in_scratch else self.source, self.work)


def _down(recipe: Recipe, way: int, pairs: bool) -> Routine:
    if recipe.copies:
        return blend.pick(way == driver.STREAMED)
    origin = recipe.source if way == driver.FROM_SOURCE else recipe.work
    return blend.blend(origin, recipe.work, recipe.written(way), way == driver.STREAMED, pairs)


def _routine(recipe: Recipe, code: int, first: int, second: int, third: int) -> Routine:
    work, by_alpha, form = recipe.work, recipe.masking == driver.BY_ALPHA, recipe.form(first)
    itemsize = recipe.result.itemsize if recipe.copies else work.itemsize
    makers = {
        driver.TILES: tiles,
        driver.RULE: lambda: rule_routine((KEPT, KEPT, *recipe.rules)[first - 3].compiled, work),
        driver.TABLE: lambda: table_builder(work, recipe.transposed, recipe.borders != 0),
        driver.WEIGH: lambda: masking.weigh(recipe.source, work, by_alpha),
        driver.SPREAD_ALPHA: lambda: epilogue.spreader(recipe.source, work),
        driver.DOWN: lambda: _down(recipe, first, bool(second)),
        driver.SHUFFLE: lambda: shuffle(form, second),
        driver.PIXELS: lambda: blend_pixels(form.dtype, work, third, second, False),
        driver.SHORT_PIXELS: lambda: blend_pixels(form.dtype, work, third, second, True),
        driver.TRANSPOSED: lambda: blend_transposed(work, first),
        driver.BOXES: lambda: shortcuts.average_boxes(recipe.source, recipe.work, first, second),
        driver.BILINEAR: lambda: shortcuts.bilinear(recipe.source, work, recipe.result, first, second, bool(third)),
        driver.PICK: lambda: pick_pixels(first, second, bool(third)),
        driver.PROGRAM: lambda: programmer(form),
        driver.WALK: lambda: walk(recipe.form(False), recipe.written(first), second, first == driver.STREAMED),
        driver.FINISH: stages.finish,
        driver.DIVIDE: lambda: masking.divide(work, by_alpha),
        driver.REGROUP: lambda: stages.regroup(itemsize, bool(first), bool(second), bool(third)),
        driver.SPREAD: lambda: epilogue.spreader(recipe.operand_types[first], work),
        driver.POST_OP: lambda: epilogue.post_op(recipe.formulas[first]),
        driver.STORE: lambda: stages.store(recipe.held, uint8 if recipe.copies else recipe.result),
        driver.OVERWRITE: lambda: masking.overwrite(recipe.result.itemsize),
        driver.VOTE: lambda: vote(recipe.source if recipe.copies else work, work, len(recipe.rules) == 3),
        driver.FILL: lambda: masking.fill(itemsize, recipe.masking != driver.UNMASKED),
        driver.SLIDE: lambda: slide(recipe.source, work, recipe.written(first)),
        driver.DIVIDE_SUMS: lambda: epilogue.divider(work, by_alpha),
        driver.MARK: lambda: epilogue.marker(work, recipe.result.itemsize),
    }
    if code == driver.TOO_MANY_TAPS:
        raise MemoryError("an axis is too long: its table of taps is too big for memory")
    return makers[code]()  # type: ignore[operator]


def _shuffles(form: Form) -> Shuffles:
    itemsize, windows = form.dtype.itemsize, form.windows
    return Shuffles(
        form.width, form.width // windows.groups, windows.size // itemsize, itemsize, form.depth, form.step_bytes
    )


@functools.lru_cache(_MOST_OPERATORS)
def bind(recipe: Recipe) -> BoundDriver:
    """Binds the driver, which takes (out, src, others, slots, details, operands, extras): see `driver.resize`."""
    rules = recipe.rules
    may_widen = not recipe.is_work_settled and recipe.work != float64 and any(rule.averages for rule in rules)
    constants = driver.ResizeConstants(
        source_axes=recipe.source_axes,
        result_axes=recipe.result_axes,
        rank=len(rules),
        normalises=sum(rule.normalises << i for i, rule in enumerate(rules, 3 - len(rules))),
        borders=recipe.borders,
        transposed=recipe.transposed,
        copies=recipe.copies,
        rounds=not recipe.copies and recipe.result != recipe.work,
        itemsize=(recipe.source if recipe.copies else recipe.work).itemsize,
        from_source=_shuffles(recipe.form(False)),
        from_scratch=_shuffles(recipe.form(True)),
        vector=max(machine.VECTOR_BYTES, 32) // recipe.held.itemsize,
        box_factors=sum(recipe.box_factors),
        walks=len(rules) == 2 and not recipe.copies and has_registers_to_walk(recipe.form(False)),
        slides=recipe.slides,
        votes=recipe.votes,
        masking=recipe.masking,
        fills=recipe.fills,
        most_shrink=MOST_FLOAT32_SHRINK if may_widen else np.inf,
        post_count=len(recipe.formulas),
        operand_counts=np.array([len(each.inputs) - 3 for each in recipe.formulas], int64),  # type: ignore[arg-type]
        post_cost=sum(each.cost for each in recipe.formulas),
        zeros=np.zeros(NUMBERS),  # type: ignore[arg-type]
    )
    return BoundDriver(driver.resize, (), constants, functools.partial(_routine, recipe))


def kind_of_masking(given: Masking | None) -> int:
    return driver.UNMASKED if given is None else driver.BY_ALPHA if given.alpha else driver.BY_PRESENCE


def extras(
    work: DType,
    steps: Sequence[Step],
    weighed: Masking | None,
    fills: np.ndarray,
    rows_first: bool | None,
    channels: int = 0,
) -> np.ndarray:
    """Returns an `Extras`, the post-ops' scalars, and the `fill_table`."""
    weighed, order = weighed or Masking(False), {None: 0, True: 1, False: -1}[rows_first]
    scalars = [scalar for step in steps for scalar in (step.alpha, step.beta)]
    numbers = channels, order, len(fills), weighed.source_nodata, weighed.result_nodata, weighed.least(work)
    return np.frombuffer(struct.pack(f"qqq8s8sd{len(scalars)}d", *numbers, *scalars) + fills.tobytes(), int64).copy()


def details(numbers: Sequence[Sequence[float]], weights: Sequence[bytes] = ()) -> np.ndarray:
    """Returns the details of one source's axes, from the numbers of each, which may go on with a window."""
    table = np.zeros((1, len(numbers), driver.DETAILS + max(map(len, weights), default=0) // 8))
    for axis, own in enumerate(numbers):
        table[0, axis, : len(own)] = own
    for axis, listed in enumerate(weights):
        table[0, axis, driver.DETAILS : driver.DETAILS + len(listed) // 8] = np.frombuffer(listed)
    return table


def resize_many(
    geometries: Sequence[Geometry],
    plan: Plan,
    sources: Sequence[View],
    slots: Sequence[int],
    out: View,
    operands: Sequence[View | np.ndarray],
) -> Steps:
    axes, work, transposed, fill, rows_first = geometries[0]
    sources, to = list(sources), plan.target.shape
    for i, source in enumerate(sources):
        if needs_regrouped_source(sizes := Axes(*source.shape), to):
            blocks, lanes = (1, to.lane) if to.block == 1 else (plan.channels, 1)
            sources[i] = temporary(sizes._replace(block=blocks, lane=lanes), source.dtype, source.place)
            yield from regrouped(source, sources[i], plan.channels)
    recipe = Recipe(
        rules=tuple([axis.rule for axis in axes]),
        transposed=transposed,
        source=plan.source.dtype,
        result=plan.target.dtype,
        work=work,
        copies=plan.copies,
        formulas=tuple([step.formula for step in plan.steps]),
        operand_types=tuple([operand.dtype for operand in plan.operands]),
        masking=kind_of_masking(plan.masking),
    )

    def described(axis: Axis) -> tuple[float, ...]:
        window = axis.source, axis.size, axis.first_output, axis.first_sample
        return axis.numbers if rows_first is None else (*axis.numbers, *window)

    weights = [axis.weights for axis in axes]
    table = np.concatenate([details([*map(described, geometry.axes)], weights) for geometry in geometries])
    memory = (view_of_numpy(each) if isinstance(each, np.ndarray) else each for each in operands)
    bound = [view.restride(array.shape, array.strides) for view, array in zip(memory, plan.operands, strict=True)]
    fills = fill_table(fill, plan.source.dtype, None if plan.copies else work, plan.masking)
    if len(fills) > 1:  # the driver goes round the table, once for each image
        fills = np.resize(fills, (sources[0].shape[1] * sources[0].shape[-1], 2))
    order = fixed_order(recipe.rules, transposed) if rows_first is None else rows_first
    numbers = extras(work, plan.steps, plan.masking, fills, order, plan.channels)
    result = out.restride(plan.target.shape, plan.target.strides)
    yield bind(recipe).launch(result, sources[0], [*sources[1:]], np.array(slots, int64), table, bound, numbers)


def resize(geometry: Geometry, plan: Plan, src: View, out: View, operands: Sequence[View | np.ndarray]) -> Steps:
    return resize_many([geometry], plan, [src.restride(plan.source.shape, plan.source.strides)], [0], out, operands)
