"""What the back ends are told about a resampling. A gradient is the same plan with the taps transposed.

Every sum is a chain: its first product is rounded, each further one is added by an FMA, and no terms give +0.
An output is a chain over its D and H taps (D slowest, each masking the rounded product of the two weights) of chains
over its W taps, or with `rows_first` a chain over its W taps of chains over its D and H taps.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xkern.core.dtypes import DType, float64, unsigned
from xkern.core.layouts import Axes, Layout
from xkern.core.view import View
from xkern.formulas.graph import Graph
from xkern.formulas.taps import NUMBERS, Rule
from xkern.plans.masking import Masking

MOST_FLOAT32_SHRINK = 1024  # the rounding errors of a longer chain of like terms add up to over 1e-5
NO_NUMBERS = (0.0,) * NUMBERS


class Axis(NamedTuple):
    """A spatial axis of the forward pass, on which `source` samples become `size` outputs.

    A forward pass may be a window of it: the result then holds the outputs from `first_output` on, and the source the
    samples from `first_sample` on, among which are all that those outputs weigh.
    """

    rule: Rule
    source: int
    size: int
    numbers: tuple[float, ...] = NO_NUMBERS
    first_output: int = 0
    first_sample: int = 0
    weights: bytes = b""  # as float64, for a rule that `is_listed`


class Geometry(NamedTuple):
    """Where the taps are. Forward, an output that is outside has one tap, at sample 0, and is then set to the fill.

    Back ends leave out the taps that lie beyond a "constant" border, whatever the fill. See `resample_passes`.
    """

    axes: tuple[Axis, ...]  # 1 to 3, slowest first
    work: DType
    transposed: bool = False
    fill: bytes = b""  # one element, one for each channel, or none for zero. They are float64, unless bits are copied
    rows_first: bool | None = None  # for a window, the order of the whole. Otherwise `is_rows_first` decides


class Census(NamedTuple):
    """The counts of an axis's taps that have a weight. For a gradient, outputs and samples have changed places."""

    outputs: float
    taps: float
    used: float  # samples that any output reads
    most: float  # taps of one output


def is_rows_first(d: Census, h: Census) -> bool:
    """Resizing a row costs more than blending it, so rows are blended first where that leaves far fewer.

    The order defines the result's bits, so these numbers must never be tuned. Taps are counted as if the edge repeated.
    """
    rows = d.outputs * h.outputs
    return (d.taps * h.taps > 2 * rows and 4 * d.taps * h.used > 7 * rows) or d.most * h.most > 64


def fixed_order(rules: Sequence[Rule], transposed: bool) -> bool | None:
    """Returns `rows_first` where no census decides it: for labels, filters, and gradients that a border folds."""
    if any(rule.votes for rule in rules):
        return False
    return any(rule.is_listed or (transposed and rule.border != "replicate") for rule in rules) or None


def moved_as(dtype: DType, rules: Sequence[Rule]) -> DType:
    """Returns the type in which bits are copied. Labels keep their sign, since a tie may go to the smallest."""
    return dtype if dtype.kind == "i" and any(rule.votes for rule in rules) else unsigned(dtype.itemsize)


def work_type(axes: Sequence[Axis], usual: DType) -> DType:
    """That of the weights and sums, given the one that the arrays' types call for."""
    *rows, across = [max(1, axis.source / axis.size) if axis.rule.averages else 1 for axis in axes]
    is_wide = max(across, math.prod(rows)) > MOST_FLOAT32_SHRINK or any(axis.rule.wide for axis in axes)
    return float64 if is_wide else usual


class Array(NamedTuple):
    """An array's type, and its canonical shape and strides. An axis of length 1 has stride 0."""

    dtype: DType
    shape: Axes
    strides: Axes

    @staticmethod
    def of(view: View, layout: Layout) -> Array:
        strides = [0 if size == 1 else stride for size, stride in zip(view.shape, view.strides, strict=True)]
        return Array(view.dtype, layout.sizes(view.shape), layout.steps(strides))

    @staticmethod
    def of_canonical(view: View) -> Array:
        return Array(view.dtype, Axes(*view.shape), Axes(*view.broadcast_to(view.shape).strides))


class Step(NamedTuple):
    """A post-op: a formula of (v, alpha, beta, *operands). Its operands are broadcast to the result."""

    formula: Graph
    alpha: float
    beta: float
    operands: tuple[Array, ...] = ()  # once the result's size is known

    @property
    def operand_count(self) -> int:
        return len(self.formula.inputs) - 3


class Plan(NamedTuple):
    """Both arrays have packed rows. A back end may leave anything in the result's padding lanes."""

    source: Array
    target: Array
    channels: int
    copies: bool  # every table picks, and bits are moved with no arithmetic; both types are then `moved_as`
    steps: tuple[Step, ...]
    masking: Masking | None = None  # the samples' own weights are summed in the same order as their terms

    @property
    def operands(self) -> tuple[Array, ...]:
        return tuple([operand for step in self.steps for operand in step.operands])


def is_nodata(fill: np.ndarray, source: DType, masking: Masking | None) -> np.ndarray:
    """Tells for each float64 whether it stands for missing data."""
    if masking is None or masking.alpha:
        return np.zeros(len(fill), bool)
    nodata = np.frombuffer(masking.source_nodata, source).astype(float64)
    return (fill == nodata) | (np.isnan(fill) & np.isnan(nodata))


def fill_table(fill: bytes, source: DType, work: DType | None, masking: Masking | None) -> np.ndarray:
    """Returns two words for each element of a fill: its bits in the working type, and whether it is missing.

    Without a working type, the source's bits are only copied.
    """
    elements = np.frombuffer(fill or bytes(8), source if work is None else float64)[: None if fill else 1]
    table = np.zeros((len(elements), 2), np.uint64)
    if work is not None:
        table[:, 1] = is_nodata(elements, source, masking)
        with np.errstate(all="ignore"):
            elements = elements.astype(work)
    table[:, 0] = elements.view(unsigned(elements.itemsize))
    return table


class Resize(NamedTuple):
    geometry: Geometry
    plan: Plan
    src: View
    out: View
    operands: Sequence[View | np.ndarray]  # the memory of the plan's, where a NumPy array is a constant


class ResizeMany(NamedTuple):
    """Source j becomes image `slots[j]` of the result, as by a `Resize` with its own geometry.

    The sources are canonical, with one image each. They differ from `plan.source` only in their spatial sizes and their
    strides, and the geometries from each other only in their axes' `source` and `numbers`.
    """

    geometries: Sequence[Geometry]
    plan: Plan
    sources: Sequence[View]
    slots: Sequence[int]
    out: View
    operands: Sequence[View | np.ndarray]
