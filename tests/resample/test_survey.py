"""CUDA sizes its tables and chooses the order of its sums from bounds, which must hold for every rule and size."""

import numpy as np
import pytest

from tests.resample.test_boxes import some_box
from xkern.compat import _onnx_rules
from xkern.compat.cv2._rules import RULES
from xkern.core.dtypes import float32
from xkern.formulas.on_arrays import evaluate
from xkern.formulas.taps import graphs, own_rule
from xkern.plans import resample_survey as survey
from xkern.plans.resample_boxes import box_edges, crop
from xkern.plans.resample_operations import Axis, Census, Geometry, is_rows_first

OWN = [
    *((name, "half_pixel", False) for name in ("nearest", "linear", "cubic", "area", "lanczos4", "spline")),
    *((name, each, False) for name in ("nearest", "cubic") for each in ("align_corners", "asymmetric")),
    *((name, each, True) for name in ("linear", "lanczos") for each in ("half_pixel", "align_corners", "asymmetric")),
]


def own_axes(rng, options):
    for _ in range(150):
        size = int(rng.integers(1, 40))
        source = max(1, int(size * rng.choice([0.1, 0.5, 1, 1.6, 1.8, 2, 3, 9]) + rng.integers(-1, 2)))
        box = some_box(rng, [source]) if options[1] == "half_pixel" and rng.random() < 0.6 else None
        start, stop, numbers = crop(own_rule(*options), source, size, *box_edges("box", box, [source]))
        yield Axis(own_rule(*options), stop - start, size, numbers)


def adapters_axes(rng):
    cropping = _onnx_rules.rule("cubic", "tf_crop_and_resize", "floor", True, False)
    for source, size in rng.integers(1, 50, (100, 2)).tolist():
        yield Axis(RULES["area" if source > size else "cubic"], source, size)
        yield Axis(cropping, source, size, (size / source, *rng.uniform(-0.5, 1.5, 2).tolist(), -0.75))


def check(axis):
    window, weight = graphs(axis.rule, float32)
    given = np.arange(axis.size)[:, None], axis.source, axis.size, *axis.numbers
    first, end, is_outside = evaluate(window, *given)
    indices = first + np.arange(max((end - first).max(), 1))
    has_weight = (indices < end) & ~is_outside & (evaluate(weight, indices, *given)[0] != 0)
    outputs, indices = np.nonzero(has_weight)[0], indices[has_weight]
    samples, bounds = indices.clip(0, axis.source - 1), survey.envelope(axis, float32)
    low, high = (np.clip(each + bounds.slope * outputs, 0, axis.source - 1) for each in (bounds.low, bounds.high))
    assert ((low <= samples) & (samples <= high)).all()
    assert all(np.ptp(indices[outputs == each]) < bounds.width for each in set(outputs.tolist()))
    readers, (inner, at_edge) = np.bincount(samples, minlength=axis.source), survey.transposed_widths(axis, bounds)
    assert readers[1:-1].max(initial=0) <= inner and readers[[0, -1]].max() <= at_edge

    backward = Census(axis.source, len(samples), len(set(outputs.tolist())), readers.max())
    used, counts = {*samples.tolist(), *[0] * int(is_outside.any())}, has_weight.sum(axis=1) + is_outside[:, 0]
    for transposed, census in (False, Census(axis.size, counts.sum(), len(used), counts.max())), (True, backward):
        lower, upper = survey._census_bounds(axis, float32, transposed)
        assert survey.census(axis, float32, transposed) == census
        assert np.less_equal(lower, census).all() and np.less_equal(census, upper).all()
        for axes, deep in ((axis, axis), Census(1, 1, 1, 1)), ((axis, axis, axis), census):
            assert survey.rows_first(Geometry(axes, float32, transposed)) == is_rows_first(deep, census)


@pytest.mark.parametrize("options", OWN, ids=str)
def test_own_rules(rng, options):
    for axis in own_axes(rng, options):
        check(axis)


def test_adapters_rules_a_piece_at_a_time(rng, monkeypatch):
    monkeypatch.setattr(survey, "_PIECE", 16)
    for axis in adapters_axes(rng):
        check(axis)
