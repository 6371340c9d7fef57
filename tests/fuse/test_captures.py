"""A formula follows the numbers that it reads from outside."""

import collections
import copy
import dataclasses
import functools
import math
import os
import pickle
import sys
import types

import numpy as np
import pytest

import xkern as xk
from tests.support.compare import assert_same_bits
from xkern.core import cache
from xkern.formulas.captures import reads_of

GAIN, X = 2.0, np.float32([1])
THIS_MODULE = sys.modules[__name__]


@dataclasses.dataclass
class Settings:
    gain: float = 2.0

    def scaled(self, x):
        return x * self.gain

    def __call__(self, x):
        return sum(self.scaled(x) for _ in range(1))

    @property
    def half(self):
        return self.gain / 2


class Slotted:
    __slots__ = ("gain",)


def _helper(x):
    return x * GAIN


def _with_settings(x, settings):
    return x * settings.gain


def _ways():
    """Formulas that multiply by a gain, and a function that sets it for them all."""
    settings, slotted, space, gain = Settings(), Slotted(), types.SimpleNamespace(), None
    table, items, array, queue, key = {"layers": [{}]}, [0], np.zeros(1), collections.deque([0]), "gain"
    inner, kind = xk.fuse(_helper), type("Defaults", (), {})

    def positional(x, factor=0):
        return x * factor

    def keyword(x, *, factor=0):
        return x * factor

    def set_gain(value):
        nonlocal gain
        gain = settings.gain = slotted.gain = space.gain = kind.gain = THIS_MODULE.GAIN = value
        table["layers"][0] = {"gain": value}
        table["gain"] = items[0] = array[0] = queue[0] = keyword.__kwdefaults__["factor"] = value
        positional.__defaults__, os.environ["XKERN_TEST_GAIN"] = (value,), str(value)

    watched = {
        "global": lambda x: x * GAIN,
        "closure": lambda x: x * gain,
        "computed": lambda x: x * math.sqrt(GAIN * GAIN),
        "branch": lambda x: x * gain if gain > 2 else x + x,
        "helper": lambda x: _helper(x),
        "fused helper": lambda x: inner(x),
        "comprehension": lambda x: sum([x * gain for _ in range(1)]),
        "attribute": lambda x: x * settings.gain,
        "property": lambda x: x * settings.half * 2,
        "module": lambda x: x * THIS_MODULE.GAIN,
        "class": lambda x: x * kind().gain,
        "method": settings.scaled,
        "callable": settings,
        "passed on": lambda x: _with_settings(x, settings),
        "slot": lambda x: _with_settings(x, slotted),
        "partial": functools.partial(_with_settings, settings=space),
        "getattr": lambda x: x * getattr(space, key),
        "nested items": lambda x: x * table["layers"][0]["gain"],
        "get": lambda x: x * table.get(key, 1),
        "list": lambda x: x * sum(items),
        "element": lambda x: x * float(array[0]),
        "environment": lambda x: x * float(os.environ["XKERN_TEST_GAIN"]),
        "default": positional,
        "keyword": keyword,
    }
    traced_each_time = {
        "array": lambda x: x * float(array.max()),
        "deque": lambda x: x * max(queue),
        "getenv": lambda x: x * float(os.getenv("XKERN_TEST_GAIN")),
        "globals": lambda x: x * globals()["GAIN"],
    }
    return watched, traced_each_time, set_gain


@pytest.fixture
def ways(monkeypatch):
    monkeypatch.setenv("XKERN_TEST_GAIN", "")
    monkeypatch.setattr(THIS_MODULE, "GAIN", 2.0)
    return _ways()


def test_every_way_of_reading_a_number(ways, monkeypatch):
    watched, others, set_gain = ways
    formulas = {name: xk.fuse(each) for name, each in (watched | others).items()}
    for gain in (2.0, 3.0, 4.0, 5.0, 2.0, 6.5):
        set_gain(gain)
        assert {name: each(X).item() for name, each in formulas.items()} == dict.fromkeys(formulas, gain)
        assert {each.backward(X, grad_out=X)[0].item() for each in formulas.values()} == {gain}
        if gain == 4:
            monkeypatch.setattr(cache, "fetch", lambda *_: pytest.fail("a kernel was loaded"))
    assert [name for name, each in watched.items() if reads_of(each) is None] == []


def test_a_formula_is_traced_only_when_something_has_changed():
    traces, table = [], {"gain": 2, "step": 0}
    fused = xk.fuse(lambda x: traces.append(0) or x * table["gain"])
    for table["step"] in range(3):
        assert fused(X) == 2
    table["gain"] = 3
    assert fused(X) == fused(X) == 3 and len(traces) == 2
    assert reads_of(lambda x: xk.math.sin(x * math.pi) + np.exp(abs(x))) == ()


def test_a_result_does_not_depend_on_earlier_values(rng, device):
    number, x, levels = None, np.abs(rng.standard_normal(9, np.float32)), np.uint8([3, 200])

    def formula(x):
        return x**number, x * number, x == number

    fused = xk.fuse(formula)
    for number in (2, 3, 2.0, 0.5, 0.7, 0.0, -0.0, np.float64(0.3), True):  # noqa: B007
        for array in (x, levels) if device == "cpu" else (x,):
            for got, expected in zip(fused(array, device=device), xk.fuse(formula)(array), strict=True):
                assert_same_bits(got, expected)


def test_a_changed_number_must_still_fit():
    offset = 1
    fused = xk.fuse(lambda x: x + offset)
    assert fused(np.uint8([1])) == 2
    offset = 256
    with pytest.raises(ValueError, match="each number in the formula must be from 0 to 255 for uint8, got 256"):
        fused(np.uint8([1]))


def test_a_pickle_keeps_its_numbers_and_a_copy_reads_its_own():
    settings = Settings()
    settings.fused = xk.fuse(settings.scaled)
    assert settings.fused(X) == 2
    settings.gain = 3.0
    pickled, copied = pickle.loads(pickle.dumps(settings.fused)), copy.deepcopy(settings)
    settings.gain, copied.gain = 4.0, 5.0
    assert [pickled(X), settings.fused(X), copied.fused(X)] == [3, 4, 5]


def test_post_ops_and_dask_take_the_number_of_each_call():
    da, settings = pytest.importorskip("dask.array"), Settings()
    fused, op, image, lazy = xk.fuse(settings), xk.post.formula(settings), np.ones((2, 2), np.float32), []
    for settings.gain in (2.0, 3.0, 4.0):
        assert (xk.resample(image, (3, 3), post_ops=[op]) == settings.gain).all()
        lazy += fused(da.from_array(image, 1)), xk.resample(da.from_array(image), (3, 3), post_ops=[op])
    assert [each.compute().mean() for each in lazy] == [2, 2, 3, 3, 4, 4]


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.compiler.reset()
    return torch


def test_torch_compiles_once_more_when_a_number_first_changes(torch, ways):
    xt, (watched, others, set_gain) = pytest.importorskip("xkern.torch"), ways
    formulas = [xt.fuse(each) for each in (watched["global"], watched["method"], others["array"])]

    def total(x):
        return sum([each(x) for each in formulas])

    compiled, x = torch.compile(total, backend="aot_eager", fullgraph=True), torch.ones(1, requires_grad=True)
    results = []
    for gain in (2.0, 3.0, np.pi, 5.0):
        set_gain(gain)
        with torch.compiler.set_stance("fail_on_recompile" if gain > 3 else "default"):
            results += compiled(x), total(x)
    # A backward pass has the numbers of its own forward pass.
    slopes = [torch.autograd.grad(each, x)[0].item() for each in results]
    assert slopes == [each.item() for each in results] == [3 * np.float32(x) for x in (2, 3, np.pi, 5) for _ in "ab"]


def test_compiled_code_may_change_the_number_itself(torch):
    settings = Settings()
    fused = pytest.importorskip("xkern.torch").fuse(settings.scaled)

    @torch.compile(backend="eager")
    def step(x):
        settings.gain += 1
        return fused(x)

    assert [step(torch.ones(1)).item() for _ in range(3)] == [3, 4, 5]


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_model_keeps_its_numbers(torch, strict):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gain, self.fused = 2.0, pytest.importorskip("xkern.torch").fuse(lambda x: x * self.gain)

        def forward(self, x):
            return self.fused(x)

    model, x = Model(), torch.ones(1)
    assert model(x) == 2
    model.gain = 3.0
    exported = torch.export.export(model, (x,), strict=strict).module()
    model.gain = 4.0
    assert exported(x) == 3 and model(x) == 4
