import inspect

import numpy as np
import pytest

import xkern as xk
from tests.api.fuzz import NUMBERS, ODDITIES, SEQUENCES, WORDS
from tests.api.roles import roles
from tests.support.process import python
from tests.support.samples import SAMPLES

pytestmark = pytest.mark.more

FAMILIES = [
    "elemwise",
    "fuse",
    "reorder",
    "remap",
    "warp",
    "resample",
    "lrn",
    "group_local",
    "gaussian",
    "box_filter",
    "correlate",
    "spline",
]
LABELS = list(roles(np.random.default_rng(0)))


@pytest.mark.parametrize("family", FAMILIES)
def test_good_bad_and_wild_arguments(family):
    labels = [label for label in LABELS if label.startswith(family)]
    assert python("-m", "tests.api.fuzz", ",".join(labels)).count("refused") == len(labels)


def test_every_parameter_of_every_function_is_fuzzed():
    functions = {name for name in xk.__all__ if inspect.isfunction(getattr(xk, name))}
    operators = functions - {"accelerate", "devices", "get_num_threads", "set_num_threads", "to_device"}
    assert operators == {*SAMPLES, "group_local_weight_shape"}
    assert all(label.startswith(tuple(FAMILIES)) for label in LABELS)
    table = roles(np.random.default_rng(0))
    for name in operators - {"fuse"}:
        fuzzed = {key for label in LABELS if label.partition(" ")[0] == name for key in table[label]}
        assert fuzzed == set(inspect.signature(getattr(xk, name)).parameters) - {"out", "device"}


def _is_array(given):
    try:
        return np.asarray(given).dtype.kind in "biuf"
    except ValueError:
        return False


def _is_real(given):
    return isinstance(given, int | float | np.number) or (isinstance(given, np.ndarray) and not given.ndim)


def _is_integer(given):
    """One that a float can stand for."""
    return _is_real(given) and type(np.asarray(given).item()) is int and abs(int(given)) < 1e308


def _is_operand(given):
    """For a result of two elements."""
    return _is_real(given) or (_is_array(given) and np.shape(given) in ((1,), (2,)))


def _is_one_of(*names):
    return lambda given: isinstance(given, str) and given.lower() in names


@pytest.mark.parametrize(
    ("call", "is_valid"),
    [
        (lambda x: xk.to_device(x, "cpu"), _is_array),
        (lambda x: xk.to_device([1], x), lambda x: False),
        (lambda x: xk.binary.add([1], [2], device=x), lambda x: x is None),
        (lambda x: xk.binary.add([1], [2], out=x), lambda x: x is None),
        (lambda x: xk.post.sum(x), lambda x: _is_real(x) and x == x),
        (lambda x: xk.post.sum(1, x), _is_integer),
        (lambda x: xk.post.eltwise(x), _is_one_of("bilinear")),
        (lambda x: xk.post.eltwise("clip", x, 1), lambda x: x is None or (_is_real(x) and x <= 1)),
        (lambda x: xk.post.binary(x, 1), _is_one_of("add")),
        (lambda x: xk.resample([1.0], 2, post_ops=[xk.post.prelu(x)]), _is_operand),
        (lambda x: xk.resample([1.0], 2, post_ops=[xk.post.binary("select", 1, x)]), _is_operand),
    ],
)
def test_the_small_functions_refuse_exactly_what_is_wrong(call, is_valid):
    names, misjudged = (*xk.__all__, "sum", "eltwise", "binary", "prelu"), []
    for given in (*NUMBERS, *ODDITIES, *SEQUENCES[:-1], *WORDS):
        try:
            call(given)
            is_accepted = True
        except (TypeError, ValueError) as error:
            assert str(error).partition(":")[0].removeprefix("post.") in names
            is_accepted = False
        misjudged += [given] * (is_accepted != bool(is_valid(given)))
    assert not misjudged
