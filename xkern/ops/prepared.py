"""A call's program, kept to run again on other arrays of the same shapes, strides, types and alignment."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from xkern.core.arrays import kind_of
from xkern.core.view import CPU
from xkern.ops import backends
from xkern.ops.call import Call
from xkern.plans.description import Result

_BYTES_PER_LAUNCH = 16 << 10  # of Python objects, with the call's key


class _Placing(NamedTuple):
    """How an `out` lies against an earlier array. A gap is that array's address less the `out`'s."""

    array: int
    out: int
    overlapping_gaps: range
    shared_gap: int | None  # if they overlapped when the call was prepared


class PreparedCall:
    """It holds none of the user's arrays."""

    def __init__(self, call: Call, results: Sequence[Result]) -> None:
        self._program, self._place = call.program, call.place
        self._kind, self._stream_kind = call.kind, call.stream_kind
        self._buffers = [each.buffer for each in (*call.inputs, *call.outputs)]
        self._allocated = [result[:3] for result in results if call.out is None]
        self._inputs = len(call.inputs)
        self.held_bytes = sum(
            (_BYTES_PER_LAUNCH + each.held_bytes for each in call.program.launches), _BYTES_PER_LAUNCH
        )
        self._placings: list[_Placing] = []
        memory = [each.memory for each in (*call.inputs, *call.outputs)]
        for j in range(self._inputs, len(memory)) if call.out is not None else ():
            for i in range(j):
                (start, end), (out_start, out_end) = memory[i].extent(), memory[j].extent()
                gap = memory[i].address - memory[j].address
                overlapping = range(gap + out_start - end + 1, gap + out_end - start)
                self._placings.append(_Placing(i, j, overlapping, gap if memory[i].may_overlap(memory[j]) else None))

    @staticmethod
    def suits(call: Call, arrays: Sequence[Any]) -> bool:
        """Whether kernels used all of the call's `arrays` where they lie, and Python read or converted none."""
        given = call.inputs + (call.outputs if call.out is not None else [])
        return (
            len(given) == len(arrays)
            and all(
                each.memory.owner is array and each.memory.place == call.place
                for each, array in zip(given, arrays, strict=True)
            )
            and call.outputs[0].memory.place == call.place
        )

    def run(self, arrays: list[Any], addresses: list[int]) -> Any:
        """The result, or None if these arrays overlap in another way than those that it was prepared for."""
        for i, j, overlapping_gaps, shared_gap in self._placings:
            gap = addresses[i] - addresses[j]
            if gap != shared_gap and (shared_gap is not None or gap in overlapping_gaps):
                return None
        kind, place = self._kind, self._place
        session = backends.HOST if place == CPU else backends.gpu_session(place, self._stream_kind)
        try:
            for shape, dtype, order in self._allocated:
                arrays.append(array := kind.allocate(shape, dtype, order, place))
                addresses.append(kind.address(array))
            self._program.run(dict(zip(self._buffers, addresses)), session)  # noqa: B905
            session.outlive_launches(arrays)
        finally:
            session.close()
        for array in () if self._allocated else arrays[self._inputs :]:
            kind_of(array).written(array)
        return arrays[-1] if len(arrays) == self._inputs + 1 else tuple(arrays[self._inputs :])
