"""The tables of taps, which a kernel builds from the rules. The host knows only bounds on them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xkern.core.arrays import temporary
from xkern.core.dtypes import DType, float64, int64, uint8
from xkern.core.integers import ceil_div, round_up
from xkern.core.view import Buffer, View
from xkern.cuda.resample import variants
from xkern.cuda.resample.arguments import AxisRule, NewTable, Stretch, Table, TapsArguments
from xkern.formulas.remap import BORDERS
from xkern.formulas.taps import KEPT, NUMBERS
from xkern.plans import resample_survey as survey
from xkern.plans.backend import Launch
from xkern.plans.resample_operations import Axis, Geometry
from xkern.plans.resample_survey import Envelope

_THREADS, _WARP = 128, 32
_KEPT_NUMBER = -1  # KEPT in resample_rule.cuh
_MOST_SUMMED = 64  # weights that a gradient adds up again for each tap. A wider output's sum is looked up
_MOST_ALONE = 4  # taps that one thread lists. A team takes more, since each costs it a few divisions in float64
_ENOUGH_TEAMS = 1 << 15  # single threads then fill the GPU anyway
_STRETCH = np.dtype([("source", int64), ("held", int64), ("numbers", float64, NUMBERS), ("envelope", float64, 3)])
_ABSENT = Axis(KEPT, 1, 1)


class Bounds(NamedTuple):
    """One axis of the images of a launch. For a gradient, `outputs` and `samples` have changed places."""

    axes: Sequence[Axis]
    envelopes: Sequence[Envelope]
    loosest: Envelope  # it spans as much as any of them
    outputs: int
    samples: int  # in the longest source array
    width: int  # the most taps of an output
    edge_width: int  # of the first or the last
    transposed: bool

    @property
    def strays(self) -> bool:
        """Tells whether a border folds a tap to beyond its envelope, so that no tile can hold what it reads."""
        return any(map(survey.stray_rim, self.axes, self.envelopes))

    @property
    def widest(self) -> int:
        return max(self.width, self.edge_width)

    def spanned(self, outputs: int) -> int:
        """Returns the most samples within the envelope of some consecutive outputs."""
        if not self.transposed:
            return min(self.loosest.spanned(outputs) + 1, self.samples)
        if outputs >= self.outputs:  # both edges, each with all that lies beyond it
            return self.samples
        runs = (0, outputs - 1), (-math.inf, outputs - 1), (self.outputs - outputs, math.inf)
        readers = max(self.loosest.outputs_between(first, last, self.samples) for first, last in runs)
        return min(readers + 1, self.samples)

    def entries(self, chunk: int) -> tuple[int, int, int]:
        """Counts the entries of an inner output, of one at an edge, and of an image."""
        pitch, edge_pitch = round_up(self.width or 1, chunk), round_up(self.edge_width or 1, chunk)
        return pitch, edge_pitch, edge_pitch * min(self.outputs, 2) + pitch * max(self.outputs - 2, 0)


def bounds_of(geometries: Sequence[Geometry], sources: Sequence[View], result: Sequence[int]) -> list[Bounds]:
    """Returns the bounds of H and W, or of D, H and W, from canonical shapes."""
    rank, work, transposed, found = len(geometries[0].axes), geometries[0].work, geometries[0].transposed, []
    for back in range(-max(rank, 2), 0):
        axes = [geometry.axes[back] if back >= -rank else _ABSENT for geometry in geometries]
        envelopes = [survey.envelope(axis, work) for axis in axes]
        loosest = envelopes[0]
        if len(axes) > 1:
            slope, extent, width = map(
                max, zip(*[(abs(e.slope), e.high - e.low, e.width) for e in envelopes], strict=True)
            )
            loosest = Envelope(slope, 0, extent, width, width)
        widths = survey.transposed_widths(axes[0], loosest) if transposed else (loosest.width, loosest.width)
        samples = max(source.shape[back - 1] for source in sources)
        found.append(Bounds(axes, envelopes, loosest, result[back - 1], samples, *widths, transposed))
    return found


def _entry_bytes(index_type: DType, work: DType) -> tuple[int, int]:
    """Returns the sizes of a `Range` and of a `Tap`."""
    return 4 * index_type.itemsize, 2 * max(index_type.itemsize, work.itemsize)


def table_bytes(bounds: Sequence[Bounds], index_type: DType, work: DType, chunk: int) -> int:
    for_range, for_tap = _entry_bytes(index_type, work)
    return sum(len(each.axes) * (for_range * each.outputs + for_tap * each.entries(chunk)[2]) for each in bounds)


def rules_of(bounds: Sequence[Bounds], work: DType, index_type: DType) -> variants.Rules:
    distinct = dict.fromkeys(each.axes[0].rule.compiled for each in bounds if each.axes[0].rule is not KEPT)
    has_border = any(each.axes[0].rule.border != "replicate" for each in bounds)
    return variants.Rules(tuple(distinct), work, index_type, bounds[0].transposed, has_border)


def axis_rules(bounds: Sequence[Bounds], rules: variants.Rules, place: int) -> tuple[list[AxisRule], list[Launch]]:
    """Those of the first image, and the launch that they need before them, if any."""
    records, summed, sums = [], [], []
    for each in bounds:
        axis, envelope = each.axes[0], each.envelopes[0]
        record = AxisRule(
            rule=_KEPT_NUMBER if axis.rule is KEPT else rules.rules.index(axis.rule.compiled),
            normalises=axis.rule.normalises,
            border=BORDERS.index(axis.rule.border),
            rim=survey.stray_rim(axis, envelope),
            size=axis.size,
            first_output=axis.first_output,
            first_sample=axis.first_sample,
            weights=np.frombuffer(axis.weights) if axis.weights else None,
            totals=None,
            stretch=Stretch(axis.source, axis.source if each.transposed else each.samples, axis.numbers, *envelope[:3]),
        )
        if each.transposed and axis.rule.normalises and envelope.width > _MOST_SUMMED:
            summed.append(record)
            sums.append(NewTable(None, None, temporary((axis.size,), float64, place), axis.size, 0, 0, 0, _WARP))
            record = record._replace(totals=sums[-1].totals)
        records.append(record)
    return records, [_launch(rules._replace(transposed=False), summed, sums, None, 1)] if summed else []


def build(
    bounds: Sequence[Bounds], rules: variants.Rules, chunk: int, place: int
) -> tuple[list[Table], list[Launch], Buffer]:
    """Returns the tables, the launches that fill them, and the temporary that they share."""
    images, (for_range, for_tap) = len(bounds[0].axes), _entry_bytes(rules.index_type, rules.work)
    sizes = [images * size for each in bounds for size in (for_range * each.outputs, for_tap * each.entries(chunk)[2])]
    starts = [0]
    for size in sizes:
        starts.append(starts[-1] + round_up(size, 32))
    memory = temporary((starts[-1],), uint8, place)
    parts = [memory.slice(0, start, start + size) for start, size in zip(starts, sizes, strict=False)]
    new = [
        NewTable(ranges, entries, None, each.outputs, *each.entries(chunk), _team(each))
        for each, ranges, entries in zip(bounds, parts[::2], parts[1::2], strict=True)
    ]
    records, launches = axis_rules(bounds, rules, place)
    stretches = None
    if images > 1:
        stretches = np.empty((images, len(bounds)), _STRETCH)
        for column, each in zip(stretches.T, bounds, strict=True):
            column[:] = [
                (axis.source, axis.source, axis.numbers, own[:3])
                for axis, own in zip(each.axes, each.envelopes, strict=True)
            ]
    launches.append(_launch(rules, records, new, stretches, chunk))
    return [Table(each.ranges, each.entries, each.outputs) for each in new], launches, memory.owner


def _team(bounds: Bounds) -> int:
    if bounds.width <= _MOST_ALONE or bounds.outputs * len(bounds.axes) >= _ENOUGH_TEAMS:
        return 1
    return min(1 << (bounds.width - 1).bit_length(), _WARP)


def _launch(
    rules: variants.Rules,
    records: Sequence[AxisRule],
    tables: Sequence[NewTable],
    stretches: np.ndarray | None,
    chunk: int,
) -> Launch:
    blocks = ceil_div(max(each.outputs * each.team for each in tables), _THREADS)
    grid = blocks, len(tables), 1 if stretches is None else len(stretches)
    return variants.taps(rules).launch(grid, _THREADS, TapsArguments(records, tables, stretches, chunk))
