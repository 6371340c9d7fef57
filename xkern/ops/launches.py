"""Operations, prepared as a list of launches."""

from collections.abc import Iterable

from xkern.core.view import Buffer
from xkern.ops import backends
from xkern.plans.backend import Backend, Launch, Operation, Session, Steps
from xkern.plans.operations import Elementwise


def _add_launches(backend: Backend, steps: Steps, launches: list[Launch]) -> None:
    for step in steps:
        if not isinstance(step, tuple):
            launches.append(step)
        elif type(step) is not Elementwise or 0 not in step.outs[0].shape:
            _add_launches(backend, backend.prepare(step), launches)


class Launches:
    def __init__(self, operations: Iterable[Operation], place: int) -> None:
        self.kernels: list[Launch] = []
        _add_launches(backends.backend(place), operations, self.kernels)
        # Each launch, between the temporaries that it is the first to use and those that it is the last to.
        self._steps: list[tuple[list[Buffer], Launch, list[Buffer]]] = []
        self.held_bytes, last_uses = 0, {}
        for launch in self.kernels:
            self._steps.append(([], launch, []))
            step = self._steps[-1]
            self.held_bytes += launch.held_bytes
            for buffer in launch.buffers:
                if buffer.size is not None:
                    step[0].extend([] if buffer in last_uses else [buffer])
                    last_uses[buffer] = step
        for buffer, (_, _, finished) in last_uses.items():
            finished.append(buffer)

    def run(self, addresses: dict[Buffer, int], session: Session) -> None:
        """`addresses` has all buffers but the temporaries."""
        owners = {}
        for needed, launch, finished in self._steps:
            for buffer in needed:
                addresses[buffer], owners[buffer] = session.borrow(buffer.size or 1)
            launch.run(addresses, session)
            for buffer in finished:
                del owners[buffer]
