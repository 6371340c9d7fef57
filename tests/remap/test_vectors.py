"""The conformance vectors, through the public functions."""

import numpy as np
import pytest

import xkern as xk
from tests.remap import reference
from tests.support import vectors


@pytest.mark.parametrize("case", vectors.cases("remap"), ids=lambda case: case["id"])
def test_vector(case, device):
    arrays = vectors.arrays("remap", case)
    got = getattr(xk, case["op"])(*(arrays[name] for name in case["inputs"]), **case["params"], device=device)
    vectors.check(case, got, _without_idle_taps(case, arrays) if case["id"].endswith("nonfinite") else arrays["out"])


def _without_idle_taps(case, arrays):
    """MegEngine reads taps of weight 0. Where only such a tap makes its result NaN, the reference's is expected."""
    options = {name: value for name, value in case["params"].items() if name != "layout"}
    mended = reference.forward(arrays["src"], arrays["map_xy"], **options).astype(arrays["out"].dtype)
    return np.where(np.isnan(arrays["out"]), mended, arrays["out"])
