"""The parameters of the elementwise kernels."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

from xkern.cuda.jit.parameters import Divider, Int, Memory


class Nest(NamedTuple):
    """One array's axes, fastest first."""

    rank: Int
    sizes: Annotated[Sequence[Divider], "RANK"]
    strides: Annotated[Sequence[int], "RANK"]


class Plane(NamedTuple):
    row: int  # a stride, like the next
    column: int
    outer: Nest  # from plane to plane


class PackArguments(NamedTuple):
    out: Annotated[Memory, "Out*"]
    a: Annotated[Memory, "const A*"]
    b: Annotated[Memory, "const B*"]
    a_number: Annotated[Any, "A"]  # stands for a null pointer
    b_number: Annotated[Any, "B"]
    total: int
    out_nest: Nest
    a_nest: Nest
    b_nest: Nest


class TileArguments(NamedTuple):
    out: Annotated[Memory, "Out*"]
    a: Annotated[Memory, "const A*"]
    b: Annotated[Memory, "const B*"]
    a_number: Annotated[Any, "A"]  # stands for a null pointer
    b_number: Annotated[Any, "B"]
    height: int
    width: int
    across: Divider
    down: Divider
    out_plane: Plane
    a_plane: Plane
    b_plane: Plane
