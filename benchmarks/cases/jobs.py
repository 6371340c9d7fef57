"""Cases made of many short calls, for the groups "fresh" and "small"."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from benchmarks import peers
from benchmarks.case import Case, Peer, Run

CALLS = 100  # of a run


class Rival(NamedTuple):
    call: Callable[..., Any]
    # Untimed: from xkern's arguments to this one's, and from its result to xkern's (None if it is approximate).
    convert: Callable[..., tuple[Any, ...]] = lambda *arguments: arguments
    back: Callable[[Any], Any] | None = lambda result: result


def _in_turn(call: Callable[..., Any], jobs: Sequence[tuple[Any, ...]]) -> Run:
    upcoming = itertools.cycle(jobs)

    def run() -> None:
        for arguments in itertools.islice(upcoming, CALLS):
            call(*arguments)

    return run


def case_of(
    ours: Callable[..., Any],
    jobs: Sequence[tuple[Any, ...]],
    rivals: dict[str, Callable[[], Rival]],
    tolerance: float = 1e-5,
) -> Case:
    """Each contender goes round the `jobs`, which are xkern's arguments. The first few results are compared."""

    def peer(setup: Callable[[], Rival]) -> Callable[[], Peer]:
        def made() -> Peer:
            call, convert, back = setup()
            theirs = [convert(*arguments) for arguments in jobs]
            return Peer(_in_turn(call, theirs), back and (lambda _: [back(call(*each)) for each in theirs[:8]]))

        return made

    def checked() -> list[Any]:
        return [ours(*arguments) for arguments in jobs[:8]]

    for arguments in jobs[:: max(1, len(jobs) // 500)]:  # compiles whatever the sizes choose
        ours(*arguments)
    sample = [each for arguments in jobs[:CALLS] for each in (*arguments, ours(*arguments))]
    traffic = sum(getattr(each, "nbytes", 0) for each in sample) // len(jobs[:CALLS])
    setups = {name: peer(setup) for name, setup in rivals.items()}
    return Case(_in_turn(ours, jobs), setups, traffic, tolerance=tolerance, calls=CALLS, checked=checked)


def as_tensors(*arguments: Any) -> tuple[Any, ...]:
    return tuple(peers.tensor(each) if hasattr(each, "strides") else each for each in arguments)
