"""What a family's module describes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

Run = Callable[[], Any]


is_tiny = False  # set for a rehearsal in the emulator


def on_gpu(shape: tuple[int, ...], batches: int) -> tuple[int, ...]:
    """A CPU case's shape, with `batches` times its first axis so that it fills a large GPU."""
    return tiny((batches * shape[0], *shape[1:]))


def tiny(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape itself, unless this is a rehearsal."""
    return tuple(min(length, 6) for length in shape) if is_tiny else shape


class Unavailable(Exception):
    """A peer is not installed, or does not do this case."""


@dataclass
class Peer:
    run: Run
    # Untimed: turns its result into xkern's shape for the check. None for a peer that is known to be approximate.
    comparable: Callable[[Any], Any] | None = lambda result: result
    # The xkern call to set against it, if not the case's own: one with out= for a peer that reuses its result.
    ours: Run | None = None
    tolerance: float | None = None


@dataclass
class Case:
    ours: Run
    # Each is called once, untimed, and gives a Peer or just its `run`. ImportError or Unavailable skips it.
    peers: dict[str, Callable[[], Peer | Run]]
    traffic: int  # bytes that must be read and written
    flops: int = 0
    # Results agree if they differ by at most this: times the largest magnitude for floats, in levels for integers.
    tolerance: float = 1e-5
    calls: int = 1  # that each `run` makes. Times are reported for one
    checked: Run | None = None  # gives the result to compare, if `ours` gives another each time


@dataclass
class Sweep:
    """Neighbouring calls, whose times per unit of work should be alike."""

    name: str
    # By label: a function that gives the call and its amount of work, such as its number of elements.
    points: dict[str, Callable[[], tuple[Run, int]]] = field(default_factory=dict)
