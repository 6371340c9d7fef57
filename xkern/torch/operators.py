"""A primitive as an operator of torch, under the rules of `xkern.rules` for its derivatives and for vmap.

The rules hang on the registered operator, as those of torch's own do, so each transform and tracer finds them at each
of its levels. An `autograd.Function` around the operator would not do, since Dynamo drops its tangents.

torch's dispatcher costs more than a small kernel. A call that nothing observes goes round it, with the same rules.
"""

import functools
import re
import types
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias

import torch
from torch import Tensor, strided

from xkern.core.arrays import Order
from xkern.core.errors import named
from xkern.ops.apply import apply
from xkern.ops.primitive import Numbers, OptionsT, Primitive
from xkern.ops.replay import replayed, take_by_identity
from xkern.ops.replay_recording import Note
from xkern.rules.operators import Arrays, Derivatives, Operator, Results
from xkern.torch import internals
from xkern.torch.framework import TORCH
from xkern.torch.internals import BACKWARD, NOTHING, needs_of
from xkern.torch.promises import Promise, in_order, measured, order_of
from xkern.torch.schemas import Schema, parameters_for

Fields: TypeAlias = dict[str, Any]  # a call's arguments by name

_library = torch.library.Library("xkern", "FRAGMENT")


class TorchOperator(Operator[OptionsT]):
    """`torch.ops.xkern.<name>`."""

    framework = TORCH
    released: str = ""  # the parameters that saved models know, where they are not simply the primitive's
    omitted: ClassVar[tuple[str, ...]] = ()  # the options and numbers that have no parameter

    def __init__(self, primitive: type[Primitive[OptionsT, Any]], name: str = "") -> None:
        super().__init__(primitive, name)
        take_by_identity(type(self))
        self._number_names = primitive.numbers_type._fields  # type: ignore[attr-defined]
        tags = torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides
        _library.define(f"{self.name}({self._parameters()}) -> Tensor{'[]' * self.gives_list}", tags=tags)
        self.overload = getattr(torch.ops.xkern, self.name).default
        self.schema = Schema(internals.schema_of(self.overload))
        _library.impl(self.name, self._kernel, "CompositeExplicitAutograd")
        _library.impl(self.name, self._autograd_kernel, "Autograd")
        torch.library.register_fake(self.overload, self._fake_kernel, lib=_library)
        torch.library.register_vmap(self.overload, self._vmap, lib=_library)
        if self.gives_list:  # `is_grads_batched` and `vectorize` loop over other operators by themselves
            _library.impl(self.name, self._older_vmap, "Batched")

    def __call__(self, options: OptionsT, arrays: Arrays, numbers: Numbers = ()) -> Results:
        needs = needs_of(arrays)
        if needs is NOTHING:
            return self.run(options, arrays, numbers)
        if needs is BACKWARD:
            return self.recorded(options, arrays, numbers)
        encode = self.encode if torch.compiler.is_dynamo_compiling() else self.checked
        return self.overload(*encode(options, arrays, numbers))

    def recorded(self, options: OptionsT, arrays: Arrays, numbers: Numbers) -> Results:
        """Runs a call that only the backward pass must see."""
        result = Xkern.apply(*arrays, (self, options, numbers, None))
        return list(result) if self.gives_list else result

    # The work, and its result as the compiler sees it.

    @replayed
    def run(self, options: OptionsT, arrays: Arrays, numbers: Numbers) -> Results:
        result = apply(self.primitive_type, options, arrays, numbers)
        if arrays[0].is_contiguous() and result.is_contiguous():
            return result
        return in_order(result, self.order(options, arrays))

    def order(self, options: OptionsT, arrays: Arrays) -> Order:
        """Returns the result's memory order, which is channels-last if the first input is and no layout is named."""
        return None if getattr(options, "out_layout", None) else order_of(arrays[0])

    def predict(self, options: OptionsT, arrays: Arrays, numbers: Numbers) -> list[Promise]:
        order = self.order(options, arrays)
        return [each._replace(order=order) for each in measured(self.primitive_type, options, arrays, numbers)]

    def placed(self, arguments: Sequence[Any]) -> Sequence[Tensor]:
        """Returns the tensors among the schema's arguments that must be on the result's device."""
        # An index on the host serves any device: there it can be checked without waiting.
        placed = [
            None if name == "index" and x is not None and x.is_cpu else x
            for name, x in zip(self.schema.names, arguments, strict=True)
        ]
        return [x for x in self.schema.tensors(placed) if x is not None]

    # Between a call and the arguments of the schema, which go by name. Dynamo traces `encode`.

    def encode(self, options: OptionsT, arrays: Arrays, numbers: Numbers) -> list[Any]:
        fields = dict(zip((*options._fields, *self._number_names), (*options, *numbers), strict=False))
        fields = self.to_fields(fields, arrays)
        return [fields.get(name) for name in self.schema.names]

    def checked(self, options: OptionsT, arrays: Arrays, numbers: Numbers) -> list[Any]:
        """Encodes a call whose arguments may not have the schema's types."""
        with named(self.name):
            return self.schema.converted(self.encode(options, arrays, numbers))

    def to_fields(self, fields: Fields, arrays: Arrays) -> Fields:
        """Adds the arrays to the options and numbers, and spells each of those as its parameter's type needs."""
        return {**fields, **dict(zip(self.primitive_type.inputs, arrays, strict=True))}

    def from_fields(self, fields: Fields) -> tuple[Fields, Arrays]:
        """Undoes `to_fields`."""
        return fields, [fields[name] for name in self.primitive_type.inputs]

    def decode(self, arguments: Sequence[Any]) -> tuple[OptionsT, Arrays, Numbers]:
        frozen = [tuple(each) if type(each) is list else each for each in self.schema.completed(tuple(arguments))]
        fields, arrays = self.from_fields(dict(zip(self.schema.names, frozen, strict=True)))
        options, numbers = (
            record(**{name: fields[name] for name in record._fields if name in fields})  # type: ignore[attr-defined]
            for record in (self.primitive_type.options_type, self.primitive_type.numbers_type)
        )
        return options, arrays, tuple(numbers)

    def _parameters(self) -> str:
        primitive = self.primitive_type
        first = self.released or ", ".join(
            [f"Tensor{'?' * (i in primitive.optional)} {name}" for i, name in enumerate(primitive.inputs)]
        )
        known = [*re.findall(r"\w+", first), *self.omitted]
        numbers, options = (
            parameters_for(primitive.numbers_type, known, True),
            parameters_for(primitive.options_type, known, False),
        )
        return ", ".join([first, *numbers, *options])

    # What torch's dispatcher calls.

    def _kernel(self, *arguments: Any) -> Results:
        with torch.no_grad(), internals.forward_mode(False):
            return self.run(*self.decode(arguments))

    def _fake_kernel(self, *given: Any) -> Results:
        arguments = self.schema.completed(given)
        devices = list(dict.fromkeys(x.device for x in self.placed(arguments)))
        if len(devices) > 1:
            raise ValueError(f"{self.name}: all tensors must be on one device, got {' and '.join(map(str, devices))}")
        results = [each.empty(devices[0]) for each in self.predict(*self.decode(arguments))]
        return results if self.gives_list else results[0]

    def _autograd_kernel(self, *arguments: Any) -> Results:
        options, arrays, numbers = self.decode(arguments)
        below = functools.partial(
            self._below_autograd, torch.is_grad_enabled(), internals.is_forward_mode_on(), arguments
        )
        with internals.allow_single_level():
            result = Xkern.apply(*arrays, (self, options, numbers, below))
        return list(result) if self.gives_list else result

    def _below_autograd(self, backward_mode: bool, forward_mode: bool, arguments: Sequence[Any]) -> Results:
        """Both modes are off within a `Function`, but the enclosing transforms need them as they were."""
        with torch.set_grad_enabled(backward_mode), internals.forward_mode(forward_mode), internals.below_autograd():
            return self.overload(*arguments)

    def _vmap(self, info: Any, dims: Sequence[Any], *given: Any) -> tuple[Results, int | list[int]]:
        arguments, count = self.schema.completed(given), info.batch_size
        axes = self.schema.tensors((*dims, *[None] * (len(arguments) - len(dims))))
        pairs = list(zip(self.schema.tensors(arguments), axes, strict=True))
        tensors = [x if axis is None else x.movedim(axis, 0) for x, axis in pairs]
        # One sample is checked first: folding would hide some mistakes, and garble the shapes in others.
        sample = [x if axis is None else x.new_empty(x.shape[1:]) for x, axis in zip(tensors, axes, strict=True)]
        expected = self.predict(*self.decode(self.schema.with_tensors(arguments, sample)))
        options, arrays, numbers = self.decode(self.schema.with_tensors(arguments, tensors))
        has_samples = iter([axis is not None for x, axis in pairs if x is not None])
        found = self.batching_rule(
            count, [isinstance(x, Tensor) and next(has_samples) for x in arrays], options, arrays, numbers
        )
        results = [x.reshape(count, *each.shape) for x, each in zip(_listed(found), expected, strict=True)]
        return (results, [0] * len(results)) if self.gives_list else (results[0], 0)

    def _older_vmap(self, *given: Any) -> list[Tensor]:
        arguments = self.schema.completed(given)
        tensors = self.schema.tensors(arguments)
        levels = [*map(internals.older_vmap_level, tensors)]
        level = max(levels)
        for i in (i for i, own in enumerate(levels) if own == level):
            tensors[i] = internals.remove_batch_axis(tensors[i], level, 0, 0)
        dims = self.schema.with_tensors(arguments, [0 if own == level else None for own in levels])
        info = types.SimpleNamespace(batch_size=len(tensors[levels.index(level)]))
        results, _ = self._vmap(info, dims, *self.schema.with_tensors(arguments, tensors))
        return [internals.add_batch_axis(each, 0, level) for each in results]


@replayed
def _forward(
    operator: TorchOperator[OptionsT],
    options: OptionsT,
    arrays: Arrays,
    numbers: Numbers,
    wanted: Sequence[bool],
    below_autograd: Callable[[], Results] | None,
) -> tuple[Any, ...]:
    """Returns a `Note` of the number of results and of the rules' own note, the results, and the tensors to save."""
    result = below_autograd() if below_autograd else operator.run(options, arrays, numbers)
    saved, note = operator.keep(options, arrays, numbers, result, wanted) if True in wanted else ((), None)
    return Note((len(_listed(result)), note)), *_listed(result), *saved


@replayed
def _backward(
    operator: TorchOperator[OptionsT], note: object, saved: Arrays, wanted: Sequence[bool], grads: Derivatives
) -> Derivatives:
    return *operator.gradients(note, saved, wanted, grads), None


class Xkern(internals.SingleLevelFunction):
    """The one `Function`. Its inputs are a call's arrays, and then all else in a tuple."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor | tuple[Tensor, ...]:
        arrays, (operator, options, numbers, below_autograd) = inputs[:-1], inputs[-1]
        ctx.set_materialize_grads(False)
        ctx.operator = operator
        note, *tensors = _forward(operator, options, arrays, numbers, ctx.needs_input_grad, below_autograd)
        count, ctx.note = note.contents
        results, saved = tensors[:count], tensors[count:]
        if saved:
            ctx.save_for_backward(*saved)
        if below_autograd:  # only such a call can be in forward mode
            ctx.save_for_forward(*[each for each in arrays if isinstance(each, Tensor)], *results)
            ctx.call = options, [Tensor if isinstance(each, Tensor) else each for each in arrays], numbers
        return tuple(results) if operator.gives_list else results[0]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Derivatives:
        wanted, first = ctx.needs_input_grad, grads[0]
        if len(grads) > 1 or first is None or first.layout is not strided:
            if all(each is None for each in grads):
                return (None,) * len(wanted)
            # A sparse gradient comes from an embedding, for instance.
            grads = tuple(x if x is None or x.layout is strided else x.to_dense() for x in grads)
        return _backward(ctx.operator, ctx.note, ctx.saved_tensors, wanted, grads)

    @staticmethod
    def jvp(ctx: Any, *given: Tensor | None) -> Tensor | Derivatives | None:
        operator, (options, arrays, numbers), tangents, saved = (
            ctx.operator,
            ctx.call,
            given[:-1],
            iter(ctx.saved_tensors),
        )
        arrays = [next(saved) if each is Tensor else each for each in arrays]
        results = list(saved)
        if all(operator.is_constant(options, each) for each in results):  # as in backward mode
            return (None,) * len(results) if operator.gives_list else None
        if not any(each.is_floating_point() for each in results):
            raise TypeError(
                f"{operator.name}: an input has a tangent, but a result of {results[0].dtype} has no derivative"
            )
        # torch turns forward mode off here, which would hide this rule from an enclosing jvp.
        with internals.forward_mode(True):
            primals = [x if t is None else internals.primal(x) for x, t in zip(arrays, tangents, strict=True)]
            found = operator.tangent(
                options, primals, numbers, results if operator.gives_list else results[0], tangents
            )
        return tuple(found) if operator.gives_list else found


def alias(schema: str, function: Callable[..., Results]) -> None:
    """Defines an operator that only calls others, and so has their derivatives."""
    _library.impl(_library.define(schema), function, "CompositeImplicitAutograd")


def _listed(result: Results) -> Sequence[Tensor]:
    return result if isinstance(result, list) else [result]
