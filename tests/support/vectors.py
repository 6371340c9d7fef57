"""The conformance vectors, computed by MegEngine 1.13.0 and oneDNN 3.13.4."""

import functools
import json
from pathlib import Path

import ml_dtypes
import numpy as np

from tests.support.compare import assert_close

FOLDER = Path(__file__).parents[1] / "vectors"


def cases(family):
    return json.loads((FOLDER / f"{family}.json").read_text())


@functools.cache
def _archive(family):
    with np.load(FOLDER / f"{family}.npz") as archive:
        return dict(archive)


def arrays(family, case):
    """Fresh copies of a case's arrays, by name."""
    loaded = {name: _archive(family)[f"{case['id']}/{name}"].copy() for name in case["dtypes"]}
    return {name: x.view(ml_dtypes.bfloat16) if case["dtypes"][name] == "bfloat16" else x for name, x in loaded.items()}


def check(case, got, expected):
    assert got.dtype == expected.dtype
    assert_close(got, expected, rtol=case["rtol"], atol=case["atol"])
