"""What a back end is: it turns operations into launches, and runs those in a session."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol, TypeAlias, get_args

from xkern.core.arrays import Order
from xkern.core.view import Buffer, View
from xkern.plans import group_local_operations as group_local
from xkern.plans import lrn_operations as lrn
from xkern.plans import remap_operations as remap
from xkern.plans import resample_operations as resample
from xkern.plans.operations import Elementwise, Sum
from xkern.plans.pillow_operations import ResizePixels

Operation: TypeAlias = (
    Elementwise | Sum
    | remap.Forward | remap.DataGradient | remap.MapGradient
    | resample.Resize | resample.ResizeMany
    | ResizePixels
    | lrn.Normalise | lrn.AddTaps | lrn.ApplyStep
    | group_local.Forward | group_local.DataGradient | group_local.WeightGradient
)  # fmt: skip


Fits: TypeAlias = Callable[[View], bool]


def any_strides(view: View) -> bool:
    return True


class Fetch(Protocol):
    def __call__(self, view: View, order: Order = None, fits: Fits | None = None) -> View:
        """Returns an input as it is if it `fits`, by default if it is dense in `order`, or else such a dense copy."""


class Session(Protocol):
    """Where launches run: the host, or a GPU and a stream, which are current until `close`."""

    place: int

    def borrow(self, size: int) -> tuple[int, Any]:
        """Returns the address of temporary memory, and its owner.

        That may be dropped once the last launch is queued.
        """

    def outlive_launches(self, given: Iterable[View]) -> None:
        """Sees to it that these arrays' memory is not used again before the queued launches have run."""

    def close(self) -> None: ...


class Launch(abc.ABC):
    """A kernel with its packed arguments, among which are slots for the addresses of `buffers`."""

    buffers: tuple[Buffer, ...]
    held_bytes: int  # of constant tables
    name: str  # of the kernel, for the log

    def __str__(self) -> str:
        return self.name

    @abc.abstractmethod
    def run(self, addresses: Mapping[Buffer, int], session: Any) -> None:
        """`session` is of this launch's back end."""


# What `prepare` gives. An operation among the launches, such as a copy, is prepared in its turn.
Steps: TypeAlias = Iterable[Launch | Operation]


class Backend(Protocol):
    @property
    def prepare(self) -> Callable[[Operation], Steps]:
        """It may compile, but it touches no array and launches nothing. No operation's result is empty."""


# For each kind of operation, the function that takes its fields and prepares it.
Preparers: TypeAlias = dict[type[Operation], Callable[..., Steps]]


def dispatcher(preparers: Preparers) -> Callable[[Operation], Steps]:
    """Returns a back end's `prepare`. It must know every operation."""
    assert set(preparers) == set(get_args(Operation))
    return lambda operation: preparers[type(operation)](*operation)
