"""Where a call's work runs, on which library's stream, and where its results go."""

import contextlib
from collections.abc import Sequence
from typing import Any, TypeAlias

from xkern.core.arrays import CUPY, Allocator, Kind, kind_of, place_name
from xkern.core.view import CPU, CURRENT_GPU, Operand, View
from xkern.ops import backends
from xkern.ops.primitive import AnyPrimitive, Inputs, Record
from xkern.plans.backend import Session


class Site:
    """The work runs at `place`, in a session that is open until `close`. The results go `home`."""

    def __init__(self, place: int, home: int, streams: Kind) -> None:
        self.session: Session = backends.HOST if place == CPU else backends.gpu_session(place, streams)
        self.place, self.home = self.session.place, home
        self.streams = streams  # the library whose current streams are used

    def allocate(self, allocators: Sequence[Allocator]) -> tuple[Any, Sequence[Operand]]:
        """Returns a call's result, which is a tuple if there are several, and the memory of each."""
        if self.home == self.place or self.home == CPU:
            return _allocated(allocators)
        with contextlib.closing(backends.gpu_session(self.home, self.streams)):
            return _allocated(allocators)

    def close(self) -> None:
        self.session.close()


def _allocated(allocators: Sequence[Allocator]) -> tuple[Any, Sequence[Operand]]:
    if len(allocators) == 1:
        array, target = allocators[0]()
        return array, (target,)
    arrays, targets = zip(*[allocate() for allocate in allocators], strict=True)
    return arrays, targets


ON_HOST = Site(CPU, CPU, CUPY)  # the work, the results and every input


Placement: TypeAlias = tuple[int, int, Kind]  # the arguments of a `Site`


def settle(
    primitive: AnyPrimitive, options: Record, arrays: Sequence[object], inputs: Inputs, device: object
) -> Placement | None:
    """Returns None for a call that is all on the host.

    Its first input on a GPU decides which stream is used, and which GPU "cuda" means.
    """
    leader = inputs[primitive.leader]
    home, gpu, streams = leader.place if isinstance(leader, View) else CPU, CPU, CUPY
    for position, each in enumerate(inputs):
        if each is None:
            continue
        place = each.place if type(each) is View else CPU
        if gpu == CPU != place:
            gpu, streams = place, kind_of(arrays[position])  # type: ignore[assignment]
        if place != home and device is None and not is_constant(primitive, position, each):
            names = primitive.names(options, arrays)
            raise ValueError(
                f"{names[primitive.leader]} is on {place_name(home)} and {names[position]} is on {place_name(place)}; "
                "move one with to_device(), or say with device= where the work should run"
            )
    place = home if device is None else backends.parse_device(device)
    if place == gpu == CPU:
        return None
    return gpu if place == CURRENT_GPU and gpu != CPU else place, home, streams


def is_constant(primitive: AnyPrimitive, position: int, given: object) -> bool:
    """Tells whether an input has no place of its own: it is absent, a number, or a small table on the host."""
    if isinstance(given, View) and given.place != CPU:
        return False
    return position in primitive.constants or not isinstance(given, Operand)
