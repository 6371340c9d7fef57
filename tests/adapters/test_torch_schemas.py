"""Saved models hold operators by name and arguments by position, so the released schemas may only grow."""

from typing import NamedTuple, SupportsFloat

import pytest

from tests.support.process import ROOT
from xkern.core.hints import Integers

torch = pytest.importorskip("torch")
schemas = pytest.importorskip("xkern.torch.schemas")

RELEASED = (ROOT / "tests" / "data" / "saved-0.1" / "schemas.txt").read_text("utf-8").splitlines()


@pytest.mark.parametrize("text", RELEASED, ids=lambda text: text.partition("(")[0])
def test_a_released_schema_is_the_start_of_todays(text):
    released = torch._C.parse_schema(text)
    current = getattr(torch.ops.xkern, released.name.removeprefix("xkern::")).default._schema
    assert [str(each.type) for each in current.returns] == [str(each.type) for each in released.returns]
    assert len(current.arguments) >= len(released.arguments)
    for old, new in zip(released.arguments, current.arguments, strict=False):
        assert new.name == old.name
        assert str(new.real_type) in (str(old.real_type), f"Optional[{old.real_type}]")
    assert all(each.has_default_value() for each in current.arguments[len(released.arguments) :])


def test_a_new_option_gets_a_parameter_with_its_default():
    class Options(NamedTuple):
        known: object
        steps: Integers
        mode: str = "it's"
        sharpness: SupportsFloat | None = None
        exact: bool = True

    parameters = ", ".join(schemas.parameters_for(Options, ["known"], False))
    arguments = torch._C.parse_schema(f"a::b({parameters}) -> Tensor").arguments
    assert [(each.name, str(each.type), each.default_value) for each in arguments] == [
        ("steps", "List[int]", None),
        ("mode", "str", "it's"),
        ("sharpness", "Optional[float]", None),
        ("exact", "bool", True),
    ]
