"""The conformance vectors, through the public functions."""

import pytest

import xkern as xk
from tests.support import vectors


@pytest.mark.parametrize("case", vectors.cases("remap"), ids=lambda case: case["id"])
def test_vector(case, device):
    arrays = vectors.arrays("remap", case)
    got = getattr(xk, case["op"])(*(arrays[name] for name in case["inputs"]), **case["params"], device=device)
    vectors.check(case, got, arrays["out"])
