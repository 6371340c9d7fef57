"""What editors and type checkers see is what runs."""

import inspect
from typing import get_args

import pytest

import xkern as xk
from tests.support.process import start_python
from xkern.core import hints, layouts
from xkern.formulas import binary, post, remap

PROGRAM = """
import numpy as np, xkern as xk
class Tensor:
    shape: int
    dtype: int
x = np.ones((4, 4))
reveal_type(xk.resample(x, (2, 2), interpolation="cubic"))
reveal_type(xk.lrn([[1.0]]))
reveal_type(xk.binary.add(2, Tensor()))
reveal_type(xk.remap(Tensor(), x))
xk.remap(x, x, border="mirror")
xk.binary.ad(x, x)
xk.binary.add(x, x, x)
"""


def test_the_literals_list_what_is_built():
    assert list(get_args(hints.Mode)) == list(binary.MODES) == xk.binary.__all__
    assert get_args(hints.Border) == remap.BORDERS
    assert set(get_args(hints.EltwiseName)) == {*post.ELTWISE, "clip_v2"}
    assert set(get_args(hints.BinaryName)) == set(post.BINARY)
    assert all(layouts.parse("layout", name).name == name for name in get_args(hints.LayoutName))
    for mode in binary.MODES:
        assert f'_apply("{mode}", a, b' in inspect.getsource(getattr(xk.binary, mode))


def test_mypy_knows_the_kind_of_a_result_and_catches_mistakes(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "program.py").write_text(PROGRAM)
    arguments = "--follow-imports=silent", "--cache-dir", tmp_path, tmp_path / "program.py"
    lines = start_python("-m", "mypy", *arguments).communicate()[0].splitlines()
    revealed = [line.partition('Revealed type is "')[2] for line in lines if "Revealed" in line]
    assert [each.split("[")[0].strip('"') for each in revealed] == ["numpy.ndarray"] * 2 + ["program.Tensor"] * 2
    assert [line.split(":")[1] for line in lines if ": error:" in line] == ["11", "12", "13"]
