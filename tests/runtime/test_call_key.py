"""Two calls have one key only if they would be measured alike."""

import copy
import pickle
import sys

import numpy as np
import pytest

import xkern as xk
from xkern.cpu.runtime import call_key
from xkern.ops import binding


@pytest.fixture(scope="module")
def key():
    key_of = call_key.load()

    def key(*, operator=int, token=1, arrays=(), numbers=(), out=None, device=None):
        return key_of(operator, token, arrays, numbers, out, device)

    return key


def assert_distinct(keys):
    assert all(keys)
    assert len(set(keys)) == len(keys)


def test_numbers_differ_by_type_sign_and_nesting(key):
    scalars = [None, False, True, 0, 1, -1, 2**32, 2**63 - 1, -(2**63), 0.0, -0.0, 1.0, 5e-324, float("nan")]
    texts = [b"", b"\0", b"\0" * 8, b"\0" * 9, b"a" * 8 + b"b", b"a" * 8 + b"c", b"a" * 7 + b"bb"]
    nested = [(), [], (1,), [1], ((1,),), (1, 2), ((1,), 2), (1, (2,)), ((1, 2),), ((), ()), (((1.5,),),)]
    keys = [key(numbers=(each,)) for each in scalars + texts + nested]
    assert_distinct(keys)
    assert keys == [key(numbers=(each,)) for each in pickle.loads(pickle.dumps(scalars + texts + nested))]


@pytest.mark.parametrize("length", [*range(120, 128), 1000])  # around the end of the room on the stack
def test_every_entry_of_a_long_key_counts(key, length):
    variants = [[0] * length, [0] * (length + 1), [1] + [0] * (length - 1), [0] * (length - 1) + [1]]
    keys = [key(numbers=(each,)) for each in variants]
    assert_distinct(keys)
    assert keys == [key(numbers=(each,)) for each in copy.deepcopy(variants)]


def test_what_may_change_or_is_too_large_has_no_key(key):
    endless = []
    endless += [endless] * 1000
    subclass = type("Size", (tuple,), {})
    unfit = [np.zeros(2), np.float32(1), "1", 2**64, subclass((1,)), bytearray(1), endless, [0] * 10**4, bytes(10**5)]
    assert [key(numbers=(1, each, 2)) for each in unfit] == [b""] * len(unfit)


def test_arrays_differ_by_how_they_lie_and_not_by_their_values(key):
    x = np.zeros((4, 4), np.float32)
    unaligned = np.ndarray((4, 4), np.float32, np.zeros(65, np.uint8), 1)
    arrays = [x, x.T, x[:2], x[:, :2], x[::-1], x[None], x.ravel(), x.view(np.int32), x.view(">f4"), unaligned]
    scalars = [None, 1, 2**23, 1.0, True, np.float32(1), np.zeros((), np.float32)]
    assert_distinct([key(arrays=(each,)) for each in arrays + scalars] + [key(out=each) for each in arrays])
    assert key(arrays=(x, 1, 1.0)) == key(arrays=[pickle.loads(pickle.dumps(x + 1)), -(2**23), 2.5])


def test_a_dtype_with_fields_is_refused_whatever_came_before():
    x = np.arange(4, dtype=np.int32)
    for _ in range(4):
        xk.elemwise("add", x, x)
    with pytest.raises(TypeError, match="a must hold bools, integers or floats"):
        xk.elemwise("add", x.view(np.dtype((np.int32, {"low": ("i2", 0), "high": ("i2", 2)}))), x)


def test_the_other_arguments_count(key):
    assert_distinct([key(), key(operator=float), key(token=2), key(device="cpu"), key(arrays=(None,))])


def test_no_reference_is_lost_or_kept(key):
    inner = (1.5, 2.5)
    watched = [inner, [inner], (inner, object()), (inner,) * 5000]
    before = [*map(sys.getrefcount, watched)]
    for position in range(len(watched)):
        key(arrays=watched[position], numbers=watched[position])
    assert [*map(sys.getrefcount, watched)] == before


def test_a_call_that_keeps_coming_is_not_checked_again(monkeypatch):
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    for _ in range(3):
        xk.resample(x, (3, 2))
    monkeypatch.setattr(binding, "check_call", lambda *_: pytest.fail("it was checked again"))
    np.testing.assert_array_equal(xk.resample(2 * x, (3, 2)), x[:, ::2] + x[:, 1::2])


def test_large_integers_among_the_operands_do_not_pass_for_each_other():
    x = np.ones(3, np.uint64)
    for number in (5, 2**40, 2**63 + 1, 5):
        for _ in range(3):
            assert xk.elemwise("add", x, number).tolist() == [number + 1] * 3
