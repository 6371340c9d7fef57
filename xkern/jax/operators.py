"""What the shared rules need of JAX, and the way from a plain function of xkern's to JAX's primitive."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.dtypes import canonicalize_dtype

from xkern.core.dtypes import DType
from xkern.core.errors import named
from xkern.jax.calls import Call, carries_number
from xkern.jax.primitives import call_p
from xkern.ops.apply import Recipient
from xkern.ops.primitive import AnyPrimitive, Numbers, Record
from xkern.rules.catalogue import make_operators
from xkern.rules.operators import Array, Arrays, Framework, Kind, Operator, Results

_NUMBERS = {"b": bool, "i": int, "u": int}


class _Jax(Framework, Recipient):
    # Where a rule needs only an array's shape and dtype, it may be given the array's abstract type.
    xp, array_types = jnp, (jax.Array, ShapedArray)

    def take(self, primitive: type[AnyPrimitive], options: Record, arrays: Sequence[Any], numbers: Numbers) -> Results:
        operator, inputs = self.operators[primitive], list(arrays)
        with named(primitive.name):
            if getattr(options, "post_ops", ()):
                raise ValueError("post_ops have no derivative; apply them with JAX, or with xkern.jax.fuse")
            for position, each in enumerate(arrays):
                if each is None and position not in primitive.optional:
                    raise TypeError(f"{primitive.names(options, arrays)[position]} must be an array, got NoneType")
                is_number = primitive.takes_scalars and type(each) in (bool, int, float)
                if not (each is None or is_number or isinstance(each, jax.Array)):
                    inputs[position] = jnp.asarray(each)
            inputs = [*operator.for_rules(inputs)]
        results = operator(options, inputs, numbers)
        return results if not operator.gives_list else tuple(results) if len(results) > 1 else results[0]

    def dtype(self, x: Array) -> DType:
        return x.dtype

    def cast(self, x: Array, dtype: DType) -> Array:
        return x.astype(canonicalize_dtype(dtype))

    def detached(self, x: Array) -> Array:
        return jax.lax.stop_gradient(x)

    def zeros(self, shape: Sequence[int], like: Array) -> Array:
        return jnp.zeros(shape, like.dtype)

    def arange(self, length: int, dtype: DType, beside: Array) -> Array:
        return jnp.arange(length, dtype=canonicalize_dtype(dtype))

    def broadcast(self, x: Array, shape: Sequence[int]) -> Array:
        return jnp.broadcast_to(x, shape)

    def appended(self, x: Array, more: Array) -> Array:
        return jnp.concatenate([x, more], -1)

    def shifts(self, x: Array, axis: int, before: int, after: int) -> list[Array]:
        padded, length = jnp.pad(x, [(before, after) if i == axis else (0, 0) for i in range(x.ndim)]), x.shape[axis]
        return [jax.lax.slice_in_dim(padded, start, start + length, axis=axis) for start in range(before + after + 1)]

    def kinds(self, options: Record, arguments: Arrays) -> tuple[Kind, ...]:
        def kind(x: Array) -> Kind:
            if not isinstance(x, self.array_types):
                return type(x)
            return _NUMBERS.get(x.dtype.kind, float) if carries_number(x) else (x.dtype, not x.ndim)

        return tuple(map(kind, arguments))


JAX = _Jax()


def _whole_and_alike(arrays: Arrays) -> Arrays:
    """On a mesh a kernel takes whole arrays, which within `shard_map` must all vary along the same axes."""
    types = {i: jax.typeof(each) for i, each in enumerate(arrays) if isinstance(each, jax.Array)}
    varying, found = {axis for each in types.values() for axis in each.mat.varying}, list(arrays)
    for i, each in types.items():
        if any(each.sharding.spec):
            found[i] = jax.reshard(found[i], each.sharding.update(spec=jax.P()))
        if lacking := varying - each.mat.varying:
            found[i] = jax.lax.pcast(found[i], tuple(lacking), to="varying")
    return found


class _JaxOperator(Operator[Any]):
    framework = JAX

    def __call__(self, options: Record, arrays: Arrays, numbers: Numbers = ()) -> Results:
        arrays = _whole_and_alike(arrays)
        call = Call(self, options, arrays, numbers)
        results = call_p.bind(*[arrays[position] for position in call.positions], call=call)
        return results if self.gives_list else results[0]


make_operators(JAX, _JaxOperator)
