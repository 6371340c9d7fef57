"""All of a call but the values of its arrays, and how its kernels run on those."""

import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.core import ShapedArray, Tracer
from jax.dtypes import canonicalize_dtype
from jax.experimental.buffer_callback import Buffer, ExecutionContext

from xkern.core.dtypes import DType, float64, parse
from xkern.core.errors import named
from xkern.ops.apply import apply
from xkern.ops.primitive import Numbers, Record, Result, Shape
from xkern.rules.operators import Array, Arrays, Operator, Results, predicted, without_values

_Memory: TypeAlias = Any  # an array that `apply` takes


def carries_number(x: Array) -> bool:
    """JAX makes a weakly typed scalar of a Python number, as when that is passed to a jitted function."""
    return x.weak_type and not x.ndim


def result_type(shape: Shape, dtype: DType, like: ShapedArray) -> ShapedArray:
    """Unless JAX has its 64-bit types, one is narrowed. On a mesh, the result is whole and varies as `like` does."""
    whole = like.sharding.update(spec=jax.P())
    return ShapedArray(shape, canonicalize_dtype(dtype), sharding=whole, manual_axis_type=like.mat)


def _frozen(name: str, given: Any) -> Any:
    """Returns an option or a number in Python's own immutable types."""
    if isinstance(given, Tracer):
        raise TypeError(
            f"{name} must be known while JAX traces, and has no derivative; "
            "close over it, or name it in the static_argnames of jax.jit"
        )
    if getattr(given, "ndim", None) in (0, 1) and hasattr(given, "tolist"):
        given = given.tolist()
    return tuple([_frozen(name, each) for each in given]) if type(given) in (list, tuple) else given


class Call:
    """The parameter of JAX's primitives. Their operands are the call's arrays, which stand at `positions`."""

    def __init__(self, operator: Operator[Any], options: Record, arrays: Arrays, numbers: Numbers) -> None:
        self.operator, self._primitive = operator, operator.primitive_type
        with named(operator.name):
            self.options, numbers_by_name = (
                record._make(map(_frozen, record._fields, record))  # type: ignore[union-attr]
                for record in (options, self._primitive.numbers_type(*numbers))
            )
        self.numbers = tuple(numbers_by_name)
        self.positions = tuple([i for i, each in enumerate(arrays) if isinstance(each, jax.Array)])
        # The inputs, with its abstract type in the place of each array.
        self.types = [jax.typeof(each) if i in self.positions else each for i, each in enumerate(arrays)]
        self._carriers = [i for i in self.positions if self._primitive.takes_scalars and carries_number(self.types[i])]

    def __repr__(self) -> str:
        return self.operator.name

    @functools.cached_property
    def _key(self) -> tuple[object, ...]:
        """Unlike ==, repr tells 1 from 1.0 and True, and 0.0 from -0.0."""
        types = [each if isinstance(each, ShapedArray) else repr(each) for each in self.types]
        return self.operator, repr(self.options), repr(self.numbers), canonicalize_dtype(float64), *types

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Call) and other._key == self._key

    def __hash__(self) -> int:
        return hash(self._key)

    def inputs(self, positions: Sequence[int], operands: Sequence[Array]) -> list[Array]:
        """Returns the inputs with these operands in their places. The other arrays remain abstract."""
        given = dict(zip(positions, operands, strict=True))
        return [given.get(position, each) for position, each in enumerate(self.types)]

    def _with_numbers(self, arrays: Sequence[_Memory]) -> list[_Memory]:
        inputs = self.inputs(self.positions, arrays)
        return [each.item() if i in self._carriers else each for i, each in enumerate(inputs)]

    @functools.cached_property
    def _results(self) -> Sequence[Result]:
        with named(self.operator.name):
            names, stand_ins = self._primitive.names(self.options, self.types), []
            for position in self.positions:
                shape, dtype = self.types[position].shape, parse(names[position], self.types[position].dtype)
                stand_ins.append(np.ones((), dtype) if position in self._carriers else without_values(shape, dtype))
            return predicted(self._primitive, self.options, self.types, self._with_numbers(stand_ins), self.numbers)

    @functools.cached_property
    def result_types(self) -> list[ShapedArray]:
        """Checks the call."""
        like = self.types[self.positions[0]] if self.positions else jax.typeof(0)
        return [result_type(shape, dtype, like) for shape, dtype, _ in self._results]

    @property
    def result(self) -> Results:
        """The abstract result, as the rules take it."""
        return self.result_types if self.operator.gives_list else self.result_types[0]

    def run(self, arrays: Sequence[_Memory], out: object = None) -> Sequence[_Memory]:
        results = apply(self._primitive, self.options, self._with_numbers(arrays), self.numbers, out)
        return results if type(results) is tuple else [results]

    def _write(self, outs: Sequence[_Memory], arrays: Sequence[_Memory]) -> None:
        if all(out.dtype == dtype for out, (_, dtype, _) in zip(outs, self._results, strict=True)):
            self.run(arrays, tuple(outs) if len(outs) > 1 else outs[0])
            return
        for out, wide in zip(outs, self.run(arrays), strict=True):
            with np.errstate(over="ignore"):
                out[...] = wide

    # What XLA calls.

    def on_cpu(self, context: ExecutionContext, outs: Sequence[Buffer], *buffers: Buffer) -> None:
        self._write([*map(np.asarray, outs)], [*map(np.asarray, buffers)])

    def on_cuda(self, context: ExecutionContext, outs: Sequence[Buffer], *buffers: Buffer) -> None:
        import cupy

        with cupy.cuda.Device(outs[0].__dlpack_device__()[1]), cupy.cuda.Stream.from_external(_Stream(context.stream)):
            self._write([*map(cupy.from_dlpack, outs)], [*map(cupy.from_dlpack, buffers)])


class _Stream:
    """XLA's stream, by the CUDA stream protocol."""

    def __init__(self, handle: int) -> None:
        self._handle = handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._handle
