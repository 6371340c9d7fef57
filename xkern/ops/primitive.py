"""What an operator is: a class whose instance is bound to a call's options and types, and then serves any sizes.

A call has three kinds of argument. Its *arrays* are read by kernels. Its *options* choose those kernels. Its *numbers*,
such as a size, a box or a fill, may differ in every call with nothing bound or compiled anew. The inputs of a formula
may also be *scalars*.
"""

import abc
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeAlias, TypeVar

from xkern.core import images
from xkern.core.arrays import Order
from xkern.core.arrays import Result as Result
from xkern.core.dtypes import DType
from xkern.core.view import Operand, View
from xkern.plans.backend import Fetch, Operation

Shape: TypeAlias = tuple[int, ...]
# An input is an `Operand`, None for one that is left out, or in a formula a scalar. Its position says which.
Inputs: TypeAlias = list[Any]
Numbers: TypeAlias = tuple[Any, ...]  # as the user gave them, in the order of the operator's `numbers_type`
Outs: TypeAlias = Sequence[Operand]
# It takes a call's outputs and inputs. It returns False, with nothing written, if its driver declines them.
HostRun: TypeAlias = Callable[[Outs, Inputs], bool]


class Record(Protocol):
    """A named tuple, such as an operator's options."""

    @property
    def _fields(self) -> tuple[str, ...]: ...
    def __iter__(self) -> Iterator[Any]: ...


OptionsT = TypeVar("OptionsT", bound=Record)
SizesT = TypeVar("SizesT", bound=Hashable)


class ArrayType(NamedTuple):
    dtype: DType
    shape: Shape  # of the first call that had these types. Its length holds for all, and its sizes serve messages
    is_contiguous: bool
    mode: str | None = None  # of a Pillow image

    @property
    def has_alpha(self) -> bool:
        return images.has_alpha(self.mode)

    def layout(self, given: object) -> object:
        """Returns the user's `layout`, or else the one that a Pillow image is known to have."""
        return "HWC"[: self.rank] if given is None and self.mode else given

    @property
    def rank(self) -> int:
        return len(self.shape)


class Types(NamedTuple):
    """All that a primitive is bound to, besides its options."""

    arrays: Mapping[int, ArrayType]  # by position
    scalars: Mapping[int, type]  # by position
    form: Hashable
    out: DType | None  # that of `out`, if it is one array
    first_numbers: Numbers  # like an `ArrayType`'s shape, they hold for all calls only as far as the form says


class NoNumbers(NamedTuple):
    pass


class Primitive(abc.ABC, Generic[OptionsT, SizesT]):
    """An operator. `ops.apply` binds it, and then calls `measure` and either `on_host` or `operations`."""

    name: ClassVar[str]  # of the public function, for messages
    inputs: ClassVar[tuple[str, ...]] = ()  # their names, unless `names` is overridden
    options_type: ClassVar[Callable[..., Any]]  # a named tuple: the one list of keywords, for the cache and for torch
    numbers_type: ClassVar[Callable[..., Any]] = NoNumbers
    optional: ClassVar[tuple[int, ...]] = ()  # the positions of the inputs that may be None
    takes_scalars: ClassVar[bool] = False  # among its inputs
    takes_chunks: ClassVar[bool] = False  # that is, Dask's arrays

    leader = 0  # the position of the input whose kind and place the results take
    constants: tuple[int, ...] = ()  # the positions of the inputs that go with any device if they are on the host
    in_place = False  # whether the kernels may write an input's very elements. The result then has that input's owner
    reads_out = False  # whether the kernels read what `out` held
    measures_alike = True  # whether `measure` depends only on shapes, strides and numbers, so that it may be cached
    is_kept = False  # for later calls. `binding` sets it

    @abc.abstractmethod
    def __init__(self, options: OptionsT, types: Types) -> None:
        """Raises every error of options and types. It keeps only checked values, since the user's may change."""

    @abc.abstractmethod
    def measure(self, inputs: Inputs, numbers: Numbers) -> tuple[Sequence[Result], SizesT]:
        """Raises every error of sizes. Returns the results, and what else the next step needs of the numbers.

        While torch traces, the inputs have no memory and a size may be
        symbolic, so sizes are compared and computed with here, but never hashed.
        """

    def may_recall(self, sizes: SizesT) -> bool:
        """Tells whether these sizes hold for later calls. A primitive that only sometimes reads values overrides it."""
        return self.measures_alike

    def may_replay(self, sizes: SizesT) -> bool:
        """Tells the same of later calls whose scalars have the same values too."""
        return self.may_recall(sizes)

    def on_host(self, outs: Outs, sizes: SizesT) -> HostRun | None:
        """Returns how to hand arrays that lie like those of this call to one of the CPU's drivers, if one can serve."""
        return None

    @abc.abstractmethod
    def operations(self, fetch: Fetch, outs: Sequence[View], inputs: Inputs, sizes: SizesT) -> Iterable[Operation]:
        """Yields the work for either back end, from `View`s. It is not called if the results are empty."""

    def can_write(self, out: View, order: Order, sizes: SizesT) -> bool:
        """Tells whether the operations can write to the user's `out` as it lies. `order` is that of a new result."""
        return out.is_dense(order)

    def follows(self, shapes: Sequence[Shape], result: Shape) -> Sequence[Mapping[int, int]]:
        """Returns, for Dask, the axes of each input that may be chunked, each with the result's that it goes with."""
        return [{}] * len(shapes)

    @classmethod
    def names(cls, options: OptionsT, arrays: Sequence[object]) -> Sequence[str]:
        """Returns what messages call the inputs."""
        return cls.inputs

    @classmethod
    def form(cls, inputs: Inputs, numbers: Numbers) -> Hashable:
        """Returns what counts as a type but is given as a size, such as the number of spatial axes."""
        return None

    @classmethod
    def only_picks(cls, options: OptionsT, position: int) -> bool:
        """Tells whether an input's samples are never computed with, and so may be codes such as a palette's indices."""
        return False

    # A primitive that is linear in its one input gets all of its derivatives in torch, and vmap, from these two.

    @classmethod
    def transpose(cls, options: OptionsT, shape: Shape, dtype: DType, numbers: Numbers) -> tuple[OptionsT, Numbers]:
        """Returns the options and numbers for the transpose of a call on an input of this shape and type."""
        raise NotImplementedError(f"{cls.name}: xkern has no derivative of this; detach() its inputs")

    @classmethod
    def batched(cls, options: OptionsT, shape: Shape, numbers: Numbers) -> tuple[OptionsT, bool]:
        """Returns the options for many inputs of this shape at once, and whether they are joined along its first axis.

        Otherwise they are stacked along a new one.
        """
        return options, True


AnyPrimitive: TypeAlias = Primitive[Any, Any]  # whatever its options and sizes
