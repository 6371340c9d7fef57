import inspect

import numpy as np
import pytest

import xkern as xk
from tests.api.fuzz import NUMBERS, ODDITIES, SEQUENCES, WORDS
from tests.api.roles import roles
from tests.support.process import python
from tests.support.samples import SAMPLES

FAMILIES = ["elemwise", "fuse", "reorder", "remap", "warp", "resample", "lrn", "group_local"]
LABELS = list(roles(np.random.default_rng(0)))


@pytest.mark.parametrize("family", FAMILIES)
def test_good_bad_and_wild_arguments(family):
    labels = [label for label in LABELS if label.startswith(family)]
    assert python("-m", "tests.api.fuzz", ",".join(labels)).count("refused") == len(labels)


def test_every_parameter_of_every_function_is_fuzzed():
    functions = {name for name in xk.__all__ if inspect.isfunction(getattr(xk, name))}
    operators = functions - {"devices", "get_num_threads", "set_num_threads", "to_device"}
    assert operators == {*SAMPLES, "group_local_weight_shape"}
    assert all(label.startswith(tuple(FAMILIES)) for label in LABELS)
    table = roles(np.random.default_rng(0))
    for name in operators - {"fuse"}:
        fuzzed = {key for label in LABELS if label.partition(" ")[0] == name for key in table[label]}
        assert fuzzed == set(inspect.signature(getattr(xk, name)).parameters) - {"out", "device"}


@pytest.mark.parametrize(
    "call",
    [
        lambda x: xk.to_device(x, "cpu"),
        lambda x: xk.to_device([1], x),
        lambda x: xk.binary.add([1], [2], device=x),
        lambda x: xk.binary.add([1], [2], out=x),
        lambda x: xk.post.sum(x),
        lambda x: xk.post.sum(1, x),
        lambda x: xk.post.eltwise(x),
        lambda x: xk.post.eltwise("clip", x, 1),
        lambda x: xk.post.binary(x, 1),
        lambda x: xk.resample([1.0], 2, post_ops=[xk.post.prelu(x)]),
        lambda x: xk.resample([1.0], 2, post_ops=[xk.post.binary("select", 1, x)]),
    ],
)
def test_the_small_functions_refuse_clearly(call):
    refused = 0
    for given in (*NUMBERS, *ODDITIES, *SEQUENCES[:-1], *WORDS):
        try:
            call(given)
        except (TypeError, ValueError) as error:
            assert str(error).partition(":")[0].removeprefix("post.") in (
                *xk.__all__,
                "sum",
                "eltwise",
                "binary",
                "prelu",
            )
            refused += 1
    assert refused
