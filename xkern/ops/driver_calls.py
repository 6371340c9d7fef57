"""Calls of the CPU's drivers as data, with a `Slot` for each array. `ops.replay` can repeat them in native code."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

from xkern.core.view import Slot
from xkern.ops.primitive import Inputs, Outs

if TYPE_CHECKING:
    from xkern.cpu.runtime.bound_driver import BoundDriver

Step: TypeAlias = "tuple[BoundDriver, tuple[object, ...]]"  # a driver and its arguments
Maker: TypeAlias = Callable[[], object]  # it returns an array

# For a call with one result. Most operators have no more inputs than these.
OUT, *INPUTS = map(Slot, range(8))


class DriverCalls:
    """It is a `HostRun`. The slots count a call's outputs, its inputs, and then the arrays of the `makers`.

    A later step may decline after an earlier one has written an output, which is then written again.
    """

    __slots__ = ("makers", "steps")

    def __init__(self, *steps: Step, makers: Sequence[Maker] = ()) -> None:
        self.steps, self.makers = steps, makers

    def __call__(self, outs: Outs, inputs: Inputs) -> bool:
        arrays: list[object] = [*outs, *inputs]
        for make in self.makers:
            arrays.append(make())
        for driver, arguments in self.steps:
            if not driver.run(arguments, arrays):
                return False
        return True
