"""The two primitives that JAX sees: a call of any operator, and the tangent of one.

The second is linear in the tangents that it takes. Forward mode evaluates it by the operator's rule `tangent`, and
backward mode transposes it into the rule `gradients`, so each mode runs the kernels that were made for it.
"""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from xkern.core.dtypes import is_float
from xkern.jax.calls import Call, result_type
from xkern.rules.operators import Array, Arrays, Derivatives, Kept, Results

_Axes = Sequence[int | None]  # along which vmap's samples lie in each operand
_Positions = tuple[int, ...]  # among a call's inputs


@contextlib.contextmanager
def _for_rules() -> Iterator[None]:
    """The rules broadcast and promote even if the user does not, and a GPU must not round positions to 11 bits."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        with jax.default_matmul_precision("highest"):
            yield


def _listed(result: Results) -> list[Array]:
    return result if isinstance(result, list) else [result]


def _is_float(x: Array) -> bool:
    return x.dtype != jax.dtypes.float0 and is_float(x.dtype)


def _inputs(call: Call, positions: _Positions, operands: Arrays) -> list[Array]:
    """An operand may also be a NumPy array or a Python number."""
    return call.inputs(positions, [*map(jnp.asarray, operands)])


def _keep(call: Call, inputs: Arrays, moving: _Positions) -> tuple[list[bool], Kept]:
    wanted = [position in moving for position in range(len(inputs))]
    return wanted, call.operator.keep(call.options, inputs, call.numbers, call.result, wanted)


def _gradients(call: Call, inputs: Arrays, moving: _Positions, grads: Derivatives) -> dict[int, Array]:
    """Returns the gradient of each `moving` input that has one, from a cotangent or None for each result."""
    if all(each is None for each in grads):
        return {}
    wanted, (saved, note) = _keep(call, inputs, moving)
    if any(isinstance(each, ShapedArray) for each in saved):
        raise TypeError(f"{call}: it is not linear in these arguments, and so has no transpose; use jax.vjp")
    with _for_rules():
        found = call.operator.gradients(note, saved, wanted, grads)
    return {i: x.astype(call.types[i].dtype) for i, x in enumerate(found) if x is not None}


def _count(operands: Arrays, axes: _Axes) -> int:
    return next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)


def _arriving(cotangents: Arrays) -> Derivatives:
    return [None if type(each) is ad.Zero or not _is_float(each) else jnp.asarray(each) for each in cotangents]


# A call.


def _call_now(*operands: Array, call: Call) -> list[Array]:
    """On one CPU device XLA is left out, which would compile for each new shape, size or number."""
    arrays = [each for each in operands if isinstance(each, jax.Array)]
    devices = {device for each in arrays for device in each.devices()}
    if len(devices) > 1 or any(each.platform != "cpu" for each in devices):
        with jax.disable_jit(False):
            return _jitted(*operands, call=call)
    device = devices.pop() if any(each.committed for each in arrays) else None
    return [jax.device_put(each, device) for each in call.run([*map(np.asarray, operands)])]


@functools.partial(jax.jit, static_argnames="call")
def _jitted(*operands: Array, call: Call) -> list[Array]:
    return call_p.bind(*operands, call=call)


def _call_later(method: str, *operands: Array, call: Call) -> list[Array]:
    return buffer_callback(getattr(call, method), call.result_types)(*operands)


def _call_jvp(primals: Arrays, tangents: Arrays, *, call: Call) -> tuple[Arrays, Arrays]:
    results, types = call_p.bind(*primals, call=call), call.result_types
    zeros = [ad.Zero(each.to_tangent_aval()) for each in types]
    pairs = zip(call.positions, tangents, strict=True)
    moving = {i: x for i, x in pairs if type(x) is not ad.Zero and _is_float(call.types[i])}
    if not moving or all(call.operator.is_constant(call.options, each) for each in types):
        return results, zeros
    if not any(map(_is_float, types)):
        raise TypeError(
            f"{call}: a result of {types[0].dtype} has no derivative; use a float type, or stop_gradient on the inputs"
        )
    # Only what the rules read becomes a residual.
    inputs = _inputs(call, call.positions, primals)
    _, (saved, _) = _keep(call, inputs, tuple(moving))
    kept = tuple([i for i in call.positions if any(inputs[i] is each for each in saved)])
    found = iter(tangent_p.bind(*[inputs[i] for i in kept], *moving.values(), of=_Tangent(call, kept, (*moving,))))
    return results, [next(found) if _is_float(each) else zero for each, zero in zip(types, zeros, strict=True)]


def _call_transpose(cotangents: Arrays, *operands: Array, call: Call) -> Arrays:
    known = {i: x for i, x in zip(call.positions, operands, strict=True) if not ad.is_undefined_primal(x)}
    moving = tuple([i for i in call.positions if i not in known])
    found = _gradients(call, _inputs(call, (*known,), [*known.values()]), moving, _arriving(cotangents))
    return [found.get(i) for i in call.positions]


def _call_batch(operands: Arrays, axes: _Axes, *, call: Call) -> tuple[Arrays, _Axes]:
    """One sample is checked first: folding would hide some mistakes, and garble the shapes in others."""
    types, count, pairs = call.result_types, _count(operands, axes), zip(operands, axes, strict=True)
    inputs = _inputs(call, call.positions, [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs])
    with_samples = [i for i, axis in zip(call.positions, axes, strict=True) if axis is not None]
    batched = [position in with_samples for position in range(len(inputs))]
    with _for_rules():
        found = _listed(call.operator.batching_rule(count, batched, call.options, inputs, call.numbers))
    results = [x.reshape(count, *each.shape).astype(each.dtype) for x, each in zip(found, types, strict=True)]
    return results, [0] * len(results)


call_p = Primitive("xkern")
call_p.multiple_results = True
call_p.def_impl(_call_now)
call_p.def_abstract_eval(lambda *operands, call: call.result_types)
mlir.register_lowering(call_p, mlir.lower_fun(functools.partial(_call_later, "on_cpu")), "cpu")
mlir.register_lowering(call_p, mlir.lower_fun(functools.partial(_call_later, "on_cuda")), "cuda")
ad.primitive_jvps[call_p] = _call_jvp
ad.primitive_transposes[call_p] = _call_transpose
batching.primitive_batchers[call_p] = _call_batch


# Its tangent.


class _Tangent(NamedTuple):
    """The tangents of a call's float results, from its inputs at `kept` and then the tangents of those at `moving`."""

    call: Call
    kept: _Positions
    moving: _Positions
    vmaps: tuple[tuple[int, _Axes], ...] = ()  # the count and the axes of each that encloses it, outermost first

    def types(self) -> list[ShapedArray]:
        counts = [count for count, _ in self.vmaps]
        return [result_type((*counts, *x.shape), x.dtype, x) for x in self.call.result_types if _is_float(x)]

    def forward(self, *operands: Array) -> list[Array]:
        call, kept, moving, vmaps = self
        if vmaps:
            return jax.vmap(self._replace(vmaps=vmaps[1:]).forward, vmaps[0][1])(*operands)
        inputs = _inputs(call, kept, operands[: len(kept)])
        given = dict(zip(moving, map(jnp.asarray, operands[len(kept) :]), strict=True))
        with _for_rules():
            tangents = [given.get(position) for position in range(len(inputs))]
            found = _listed(call.operator.tangent(call.options, inputs, call.numbers, call.result, tangents))
        return [x.astype(each.dtype) for x, each in zip(found, call.result_types, strict=True) if _is_float(each)]

    def backward(self, cotangents: Derivatives, *known: Array) -> Derivatives:
        """Returns the gradients of the moving inputs, from those that are kept."""
        call, kept, moving, vmaps = self
        if vmaps:
            (count, axes), inner = vmaps[0], self._replace(vmaps=vmaps[1:])
            each = jax.vmap(inner.backward, (0, *axes[: len(kept)]), axis_size=count)(cotangents, *known)
            pairs = zip(each, axes[len(kept) :], strict=True)
            return [x if x is None else x.sum(0) if axis is None else jnp.moveaxis(x, 0, axis) for x, axis in pairs]
        arriving = iter(cotangents)
        grads = [next(arriving) if _is_float(each) else None for each in call.result_types]
        found = _gradients(call, _inputs(call, kept, known), moving, grads)
        return [found.get(position) for position in moving]


def _evaluate_tangent(*operands: Array, of: _Tangent) -> list[Array]:
    return of.forward(*operands)


def _tangent_transpose(cotangents: Arrays, *operands: Array, of: _Tangent) -> Derivatives:
    found = [*[None] * len(of.kept), *of.backward(_arriving(cotangents), *operands[: len(of.kept)])]
    return [x if ad.is_undefined_primal(each) else None for x, each in zip(found, operands, strict=True)]


def _tangent_jvp(primals: Arrays, tangents: Arrays, *, of: _Tangent) -> tuple[Arrays, Arrays]:
    moving = [i for i, each in enumerate(tangents) if type(each) is not ad.Zero]

    def of_moving(*moved: Array) -> list[Array]:
        given = dict(zip(moving, moved, strict=True))
        return of.forward(*[given.get(i, each) for i, each in enumerate(primals)])

    return jax.jvp(of_moving, [primals[i] for i in moving], [tangents[i] for i in moving])


def _tangent_batch(operands: Arrays, axes: _Axes, *, of: _Tangent) -> tuple[Arrays, _Axes]:
    """It stays one primitive, since JAX could not transpose all that the rule `tangent` does."""
    results = tangent_p.bind(*operands, of=of._replace(vmaps=((_count(operands, axes), (*axes,)), *of.vmaps)))
    return results, [0] * len(results)


tangent_p = Primitive("xkern_tangent")
tangent_p.multiple_results = True
tangent_p.def_impl(_evaluate_tangent)
tangent_p.def_abstract_eval(lambda *operands, of: of.types())
mlir.register_lowering(tangent_p, mlir.lower_fun(_evaluate_tangent))
ad.primitive_jvps[tangent_p] = _tangent_jvp
ad.primitive_transposes[tangent_p] = _tangent_transpose
batching.primitive_batchers[tangent_p] = _tangent_batch
