"""A function as an operator of torch, with the rules for its derivatives and for vmap.

The rules hang on the registered operator, as those of torch's own do, so each transform and tracer finds them at each
of its levels. An `autograd.Function` around the operator would not do: Dynamo drops its tangents.

torch's dispatcher costs more than a small kernel. A call that nothing observes goes round it, with the same rules.
"""

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from xkern.torch import internals
from xkern.torch.internals import is_unobserved
from xkern.torch.signatures import Signature

_library = torch.library.Library("xkern", "FRAGMENT")


def _results(result: Any) -> Sequence[Any]:
    return result if isinstance(result, list) else [result]


def alias(schema: str, function: Callable[..., Any]) -> Any:
    """An operator that only calls others, and so has their derivatives."""
    name = _library.define(schema)
    _library.impl(name, function, "CompositeImplicitAutograd")
    return getattr(torch.ops.xkern, name).default


class Operator:
    """xkern::<name> of `schema`. `run` and `fake` take its arguments, and the second only allocates the result.

    The rules count *slots*: the tensors among the arguments, in order. A list has one for each item, and an optional
    tensor has one even if it is None. A rule that calls only operators, torch's or xkern's, can be transformed again.
    """

    def __init__(self, schema: str, run: Callable[..., Any], fake: Callable[..., Any]) -> None:
        self.name, self.run, self._fake = schema.partition("(")[0], run, fake
        _library.define(schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides))
        self.overload = getattr(torch.ops.xkern, self.name).default
        self.signature = Signature(internals.schema_of(self.overload))
        _library.impl(self.name, self._kernel, "CompositeExplicitAutograd")
        _library.impl(self.name, self._autograd_kernel, "Autograd")
        torch.library.register_fake(self.overload, self._fake_kernel, lib=_library)
        self.differentiate(lambda ctx, arguments, result: None, self._refuse, self._refuse)

    def __call__(self, *arguments: Any) -> Any:
        """All arguments must be given, in the schema's types."""
        if torch.compiler.is_dynamo_compiling():
            return self.overload(*arguments)
        tensors = self.signature.slots(arguments)
        if not is_unobserved(*tensors):
            return self.overload(*arguments)
        if torch.is_grad_enabled():
            for tensor in tensors:
                if tensor is not None and tensor.requires_grad:
                    return self._record(self.run, tensors, arguments)
        return self.run(*arguments)

    def differentiate(
        self, save: Callable[..., None], gradients: Callable[..., Any], tangent: Callable[..., Any]
    ) -> None:
        """Gives the derivatives.

        `save(ctx, arguments, result)` keeps what the backward pass needs.
        `gradients(ctx, *grads)` gives one for each slot, or None. `ctx.needs_input_grad` is indexed by slot. Of
        several `grads`, some may be None.
        `tangent(arguments, result, tangents)` gives the result's from one for each slot, of which some may be None.
        """
        signature, name = self.signature, self.name

        def forward(ctx: Any, *inputs: Any) -> Any:
            run, arguments = inputs[-1]
            result = run(*arguments)
            ctx.set_materialize_grads(False)
            if True in ctx.needs_input_grad:
                save(ctx, arguments, result)
            if run is not self.run:
                ctx.save_for_forward(*inputs[:-1], *_results(result))
                ctx.without_tensors = signature.with_slots(arguments, [None] * len(inputs))
            return tuple(result) if signature.gives_list else result

        def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
            for grad in grads:
                if grad is not None:
                    # A sparse gradient comes from an embedding, for instance.
                    dense = [x if x is None or x.layout is torch.strided else x.to_dense() for x in grads]
                    return *gradients(ctx, *dense), None
            return (None,) * len(ctx.needs_input_grad)

        def jvp(ctx: Any, *given: Tensor | None) -> Any:
            tangents, saved = given[:-1], ctx.saved_tensors
            tensors, results = saved[: len(tangents)], list(saved[len(tangents) :])
            if all(each.dtype == torch.bool for each in results):  # masks are constants, as in backward mode
                return (None,) * len(results) if signature.gives_list else None
            if not any(each.is_floating_point() for each in results):
                raise TypeError(f"{name}: an input has a tangent, but a result of {results[0].dtype} has no derivative")
            # torch turns forward mode off here, which would hide this rule from an enclosing jvp.
            with internals.forward_mode(True):
                primals = [x if t is None else internals.primal(x) for x, t in zip(tensors, tangents, strict=True)]
                arguments = signature.with_slots(ctx.without_tensors, primals)
                found = tangent(arguments, results if signature.gives_list else results[0], tangents)
            return tuple(found) if signature.gives_list else found

        methods = {each.__name__: staticmethod(each) for each in (forward, backward, jvp)}
        self._function = type(f"Xkern{name.title().replace('_', '')}", (internals.SingleLevelFunction,), methods)

    def fold(self, rule: Callable[..., Any]) -> None:
        """Gives the rule for vmap: `rule(count, batched, *arguments)`.

        `batched` says for each slot whether its tensor has `count` samples along an extra first axis. What the rule
        returns is reshaped to the results of those samples.
        """

        def vmap(info: Any, dims: Any, *given: Any) -> tuple[Any, Any]:
            arguments, count = self.signature.completed(given), info.batch_size
            axes = self.signature.slots((*dims, *[None] * (len(arguments) - len(dims))))
            pairs = list(zip(self.signature.slots(arguments), axes, strict=True))
            tensors = [x if axis is None else x.movedim(axis, 0) for x, axis in pairs]
            # One sample is checked first: folding would hide some mistakes, and garble the shapes in others.
            sample = [x if axis is None else x.new_empty(x.shape[1:]) for x, axis in zip(tensors, axes, strict=True)]
            expected = _results(self._fake(*self.signature.with_slots(arguments, sample)))
            found = rule(count, [axis is not None for axis in axes], *self.signature.with_slots(arguments, tensors))
            results = [x.reshape(count, *each.shape) for x, each in zip(_results(found), expected, strict=True)]
            return (results, [0] * len(results)) if self.signature.gives_list else (results[0], 0)

        def older_vmap(*given: Any) -> list[Tensor]:
            arguments = self.signature.completed(given)
            levels = [internals.older_vmap_level(each) for each in self.signature.slots(arguments)]
            level, tensors = max(levels), list(self.signature.slots(arguments))
            for i in (i for i, own in enumerate(levels) if own == level):
                tensors[i] = internals.remove_batch_axis(tensors[i], level, 0, 0)
            dims = self.signature.with_slots(arguments, [0 if own == level else None for own in levels])
            info = types.SimpleNamespace(batch_size=len(tensors[levels.index(level)]))
            results, _ = vmap(info, dims, *self.signature.with_slots(arguments, tensors))
            return [internals.add_batch_axis(each, 0, level) for each in results]

        torch.library.register_vmap(self.overload, vmap, lib=_library)
        if self.signature.gives_list:  # `is_grads_batched` and `vectorize` loop over other operators by themselves
            _library.impl(self.name, older_vmap, "Batched")

    def _record(self, run: Callable[..., Any], tensors: Sequence[Tensor | None], arguments: Sequence[Any]) -> Any:
        result = self._function.apply(*tensors, (run, arguments))  # type: ignore[attr-defined]
        return list(result) if self.signature.gives_list else result

    def _kernel(self, *arguments: Any) -> Any:
        with torch.no_grad(), internals.forward_mode(False):
            return self.run(*self.signature.completed(arguments))

    def _fake_kernel(self, *given: Any) -> Any:
        arguments = self.signature.completed(given)
        # An index on the host serves any device: there it can be checked without waiting.
        placed = [
            None if name == "index" and x is not None and x.is_cpu else x
            for name, x in zip(self.signature.names, arguments, strict=True)
        ]
        devices = list(dict.fromkeys(str(x.device) for x in self.signature.slots(placed) if x is not None))
        if len(devices) > 1:
            raise ValueError(f"{self.name}: all tensors must be on one device, got {' and '.join(devices)}")
        return self._fake(*arguments)

    def _autograd_kernel(self, *given: Any) -> Any:
        arguments = self.signature.completed(given)
        run = functools.partial(self._below_autograd, torch.is_grad_enabled(), internals.is_forward_mode_on())
        with internals.allow_single_level():
            return self._record(run, self.signature.slots(arguments), arguments)

    def _below_autograd(self, backward_mode: bool, forward_mode: bool, *arguments: Any) -> Any:
        """Both modes are off within a `Function`, but the enclosing transforms need them as they were."""
        with torch.set_grad_enabled(backward_mode), internals.forward_mode(forward_mode), internals.below_autograd():
            return self.overload(*arguments)

    def _refuse(self, *arguments: Any) -> Any:
        raise NotImplementedError(f"{self.name}: xkern has no such derivative of this; detach() its inputs")
