"""A primitive with the rules for its derivatives and for vmap, and what those need of a framework.

A rule calls only operators, xkern's or the framework's, so that it can be transformed again. On arrays it uses
Python's operators, indexing, and those methods and functions which torch and JAX spell alike.

In torch, `keep` and `gradients` run within functions that are `replayed`, and follow the rules for those. Many calls
may then share one note, so nothing changes it.
"""

import abc
import functools
import operator
from collections.abc import Sequence
from typing import Any, Generic, TypeAlias

from xkern.core.dtypes import DType
from xkern.core.view import CPU, View
from xkern.ops.binding import types_of
from xkern.ops.primitive import AnyPrimitive, Inputs, Numbers, OptionsT, Primitive, Record, Result

Array: TypeAlias = Any  # a framework's
Arrays: TypeAlias = Sequence[Any]  # a primitive's inputs: arrays, None, or in a formula numbers
Derivatives: TypeAlias = Sequence[Array | None]
Results: TypeAlias = Any  # an array, or a list of them for an operator that `gives_list`
Kept: TypeAlias = tuple[Derivatives, Any]  # for the backward pass: arrays, and a note of all else
Kind: TypeAlias = tuple[DType, bool] | type  # an array's dtype and whether it has no axes, or a number's type

HOW_TO_DETACH = "use torch's detach() or JAX's stop_gradient on the inputs"


class Framework(abc.ABC):
    """torch or JAX. Types are given as xkern's, of which a framework may have only a narrower one."""

    xp: Any  # the module of its functions
    array_types: Any  # for `isinstance`

    def __init__(self) -> None:
        self.operators: dict[type[AnyPrimitive], Operator[Any]] = {}

    @abc.abstractmethod
    def dtype(self, x: Array) -> DType: ...

    @abc.abstractmethod
    def cast(self, x: Array, dtype: DType) -> Array: ...

    @abc.abstractmethod
    def detached(self, x: Array) -> Array: ...

    @abc.abstractmethod
    def zeros(self, shape: Sequence[int], like: Array) -> Array: ...

    @abc.abstractmethod
    def arange(self, length: int, dtype: DType, beside: Array) -> Array: ...

    @abc.abstractmethod
    def broadcast(self, x: Array, shape: Sequence[int]) -> Array: ...

    @abc.abstractmethod
    def appended(self, x: Array, more: Array) -> Array:
        """Joins two arrays along their last axis."""

    @abc.abstractmethod
    def shifts(self, x: Array, axis: int, before: int, after: int) -> list[Array]:
        """Returns each element's neighbours along an axis, from -before to +after. Beyond the ends lie zeros."""

    @abc.abstractmethod
    def kinds(self, options: Record, arguments: Arrays) -> tuple[Kind, ...]:
        """Returns what a formula takes its arguments for. Some arrays only carry a number."""

    def spread(self, grad: Array) -> Array:
        """Returns a gradient that kernels can read as it lies."""
        return grad

    def for_all(self, count: int, is_batched: bool, x: Array) -> Array:
        """Returns an array with the axis of vmap's samples, even if they share it."""
        return x if is_batched else self.broadcast(x, (count, *x.shape))


class Operator(abc.ABC, Generic[OptionsT]):
    """The rules here are those of a primitive that is linear in its one input; a subclass has others.

    A framework's own subclass says how it is called.
    """

    framework: Framework
    gives_list = False

    def __init__(self, primitive: type[Primitive[OptionsT, Any]], name: str = "") -> None:
        self.primitive_type, self.name = primitive, name or primitive.name
        self.framework.operators.setdefault(primitive, self)

    @abc.abstractmethod
    def __call__(self, options: OptionsT, arrays: Arrays, numbers: Numbers = ()) -> Results:
        """Does what `apply` does, within the framework."""

    def for_rules(self, arrays: Arrays) -> Arrays:
        """Returns the inputs of a call in the one form that the rules know."""
        return arrays

    def is_constant(self, options: OptionsT, result: Array) -> bool:
        """Tells whether a result has no derivative by nature, as a mask has none, and not because it was rounded."""
        return self.framework.dtype(result).kind == "b"

    def keep(
        self, options: OptionsT, arrays: Arrays, numbers: Numbers, result: Results, wanted: Sequence[bool]
    ) -> Kept:
        """Returns what `gradients` will need. `wanted` says for each of the arrays whether it gets a gradient."""
        return (), (options, arrays[0].shape, arrays[0].dtype, numbers)

    def gradients(self, note: Any, saved: Any, wanted: Sequence[bool], grads: Any) -> Derivatives:
        """Returns a gradient or None for each of the arrays. Of several `grads`, some may be None."""
        options, numbers = self.primitive_type.transpose(*note)
        return (self(options, (self.framework.spread(grads[0]),), numbers),)

    def tangent(self, options: OptionsT, arrays: Arrays, numbers: Numbers, result: Results, tangents: Any) -> Results:
        """Returns the result's tangent, from a tangent or None for each of the arrays.

        It reads the values only of those arrays that `keep` would keep.
        """
        self.primitive_type.transpose(options, arrays[0].shape, arrays[0].dtype, numbers)  # refuses what is not linear
        return self(options, tangents, numbers)

    def batching_rule(
        self, count: int, batched: Sequence[bool], options: OptionsT, arrays: Arrays, numbers: Numbers
    ) -> Results:
        """Makes one call of the `count` samples of vmap, which the `batched` arrays have along an extra first axis.

        What this returns is reshaped to the results of those samples.
        """
        inputs = [self.framework.for_all(count, *pair) for pair in zip(batched, arrays, strict=True)]
        options, are_joined = self.primitive_type.batched(options, inputs[0].shape[1:], numbers)
        return self(options, [*map(joined, inputs)] if are_joined else inputs, numbers)


def predicted(
    primitive: type[AnyPrimitive], options: Record, arrays: Arrays, inputs: Inputs, numbers: Numbers
) -> Sequence[Result]:
    """Checks a call and returns its results. In `inputs`, a view `without_values` stands for each array."""
    bound = primitive(options, types_of(arrays, inputs, numbers, primitive.form(inputs, numbers), None))
    return bound.measure(inputs, numbers)[0]


def without_values(shape: Sequence[int], dtype: DType) -> View:
    return View(0, tuple(shape), (0,) * len(shape), dtype, CPU, None, True)


def joined(x: Array, axis: int = 0) -> Array:
    """Makes one axis of this and the next."""
    return x.reshape(*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :])


def total(terms: Sequence[Array]) -> Array:
    return functools.reduce(operator.add, terms)
