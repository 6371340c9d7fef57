import pytest

import xkern as xk
from tests.support import vectors


def post_op(fields, arrays):
    options = {name: arrays[given] if name in ("operand", "condition") else given for name, given in fields.items()}
    return getattr(xk.post, options.pop("kind"))(**options)


@pytest.mark.parametrize("case", vectors.cases("resample"), ids=lambda case: case["id"])
def test_conformance(case, device):
    arrays, options = vectors.arrays("resample", case), dict(case["params"])
    options["interpolation"] = options.pop("mode")
    if "post_ops" in options:
        options["post_ops"] = [post_op(fields, arrays) for fields in options["post_ops"]]
    got = getattr(xk, case["op"])(arrays[case["inputs"][0]], **options, out=arrays.get("dst"), device=device)
    vectors.check(case, got, arrays["out"])
