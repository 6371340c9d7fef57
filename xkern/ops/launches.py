"""Operations, prepared as a list of launches."""

from collections.abc import Iterable, Iterator

from xkern.core.view import Buffer
from xkern.ops import backends
from xkern.plans.backend import Backend, Launch, Operation, Session, Steps
from xkern.plans.operations import Elementwise


def _launches(backend: Backend, steps: Steps) -> Iterator[Launch]:
    for step in steps:
        if isinstance(step, Launch):
            yield step
        elif not isinstance(step, Elementwise) or step.outs[0].size:
            yield from _launches(backend, backend.prepare(step))


class Launches:
    def __init__(self, operations: Iterable[Operation], place: int) -> None:
        self.kernels = list(_launches(backends.backend(place), operations))
        # The temporaries that each launch is the first to use, and the last.
        self._steps: list[tuple[list[Buffer], Launch, list[Buffer]]] = [([], launch, []) for launch in self.kernels]
        uses = [(each, i) for i, launch in enumerate(self.kernels) for each in launch.buffers if each.size is not None]
        for buffer, i in dict(reversed(uses)).items():
            self._steps[i][0].append(buffer)
        for buffer, i in dict(uses).items():
            self._steps[i][2].append(buffer)

    def run(self, addresses: dict[Buffer, int], session: Session) -> None:
        """`addresses` has all buffers but the temporaries."""
        owners = {}
        for needed, launch, finished in self._steps:
            for buffer in needed:
                addresses[buffer], owners[buffer] = session.borrow(buffer.size or 1)
            launch.run(addresses, session)
            for buffer in finished:
                del owners[buffer]
