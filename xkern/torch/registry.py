"""Makes operators of xkern's calls, and calls them for the public functions.

torch.compile traces the public functions and `call`, so those stay within plain Python. It does not look inside an
operator, and must be told the shape, type and memory order of its result.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function

from xkern.core import dtypes, options
from xkern.core.errors import add_name, named
from xkern.core.view import CPU, View
from xkern.ops import entry
from xkern.plans.description import Description, Reader
from xkern.torch.drivers import REFUSALS
from xkern.torch.internals import is_autocast_on
from xkern.torch.operators import Operator

Function = TypeVar("Function", bound=Callable[..., Any])


class Promise(NamedTuple):
    """What the compiler is told of a result."""

    shape: Sequence[Any]
    dtype: torch.dtype
    order: tuple[int, ...] | None = None  # of the axes in memory, slowest first. One for another rank is ignored

    def empty(self, device: torch.device) -> Tensor:
        order = self.order if self.order and len(self.order) == len(self.shape) else tuple(range(len(self.shape)))
        return torch.empty_permuted(self.shape, order, dtype=self.dtype, device=device)


def in_order(result: Tensor, order: tuple[int, ...] | None) -> Tensor:
    """xkern keeps more memory orders than are promised to the compiler. The rare others cost a copy."""
    if (result.permute(order) if order and len(order) == result.ndim else result).is_contiguous():
        return result
    return Promise(result.shape, result.dtype, order).empty(result.device).copy_(result)


def order_of(x: Tensor) -> tuple[int, ...] | None:
    """A result is channels-last if this input is."""
    if x.is_contiguous() or x.ndim < 3:
        return None
    order = (0, *range(2, x.ndim), 1)
    return order if x.permute(order).is_contiguous() else None


def _among(arguments: Sequence[Any]) -> list[Any]:
    """The arguments, and the items of those that are sequences."""
    return [item for each in arguments for item in (each if isinstance(each, (list, tuple)) else [each])]


def _device(arguments: Sequence[Any]) -> torch.device:
    return next(each.device for each in _among(arguments) if isinstance(each, Tensor))


def define(schema: str, predict: Callable[..., Any]) -> Callable[[Callable[..., Any]], Operator]:
    """Makes a function an operator. `predict` takes its arguments, and gives a `Promise` of each result."""

    def register(function: Callable[..., Any]) -> Operator:
        def run(*arguments: Any) -> Any:
            promised, result = predict(*arguments), function(*arguments)
            if isinstance(promised, Promise):
                return in_order(result, promised.order)
            return [in_order(x, each.order) for x, each in zip(result, promised, strict=True)]

        def fake(*arguments: Any) -> Any:
            promised, device = predict(*arguments), _device(arguments)
            return promised.empty(device) if isinstance(promised, Promise) else [x.empty(device) for x in promised]

        return Operator(schema, run, fake)

    return register


class Invocation(NamedTuple):
    """A call of one of xkern's operators, and the memory order that is promised for its result."""

    name: str
    describe: Callable[..., Description]
    arguments: tuple[Any, ...]
    order: tuple[int, ...] | None = None
    directly: Callable[..., Any] | None = None  # as for `entry.run`
    then: Callable[[Tensor], Tensor] | None = None  # a last step for the result, which keeps its shape and type


class _Shapes(Reader):
    """Reads a tensor that has no memory, and perhaps symbolic sizes."""

    def __call__(self, name: str, array: Any) -> View:
        return View(0, tuple(array.shape), (0,) * array.ndim, dtypes.parse(name, array.dtype), CPU, None)

    def on_host(self, name: str, array: Any) -> None:
        """Its values are not known."""


def define_call(schema: str, quickly: Any = None) -> Callable[[Callable[..., Invocation]], Operator]:
    """Makes the operator of `schema` from a function that translates its arguments.

    `quickly` takes them too and is tried first. It gives the promised result, or None, or raises a refusal.
    """
    gives_list = schema.endswith("[]")

    def register(translate: Callable[..., Invocation]) -> Operator:
        def run(*arguments: Any) -> Any:
            try:
                if quickly is not None and (result := quickly(*arguments)) is not None:
                    return result
            except REFUSALS:
                pass
            name, describe, given, order, directly, then = translate(*arguments)
            result = entry.run(name, describe, given, None, None, directly)
            if gives_list:
                return [in_order(each, order) for each in (result if isinstance(result, tuple) else [result])]
            return in_order(then(result) if then else result, order)

        def fake(*arguments: Any) -> Any:
            (name, describe, given, order, *_), device = translate(*arguments), _device(arguments)
            with named(name):
                results = describe(_Shapes(), *given).results
            tensors = [Promise(each.shape, getattr(torch, each.dtype.name), order).empty(device) for each in results]
            return tensors if gives_list else tensors[0]

        return Operator(schema, run, fake)

    return register


def call(name: str, operator: Operator, *arguments: Any) -> Any:
    """Runs an operator for the public function `name`, and sees to it that no gradient is silently lost."""
    if not torch.compiler.is_dynamo_compiling():
        try:
            arguments = tuple(operator.signature.converted(arguments))
        except (TypeError, ValueError) as error:
            add_name(name, error)
            raise
    result = operator(*arguments)
    if isinstance(result, Tensor) and not result.is_floating_point() and torch.is_grad_enabled():
        if any([isinstance(each, Tensor) and each.requires_grad for each in _among(arguments)]):
            raise TypeError(
                f"{name}: an input requires grad, but a result of {result.dtype} has no derivative; "
                "use a float type, or detach() the input"
            )
    return result


def traceable(function: Function) -> Function:
    """Honours `__torch_function__`, as torch's functions do. So `fx.symbolic_trace` records one call."""

    @functools.wraps(function)
    def public(*arguments: Any, **keywords: Any) -> Any:
        given = _among([*arguments, *keywords.values()])
        if not torch.compiler.is_dynamo_compiling() and has_torch_function(given):
            return handle_torch_function(public, given, *arguments, **keywords)
        return function(*arguments, **keywords)

    return cast(Function, public)


@torch.compiler.assume_constant_result
def _named_type(function: str, given: Any) -> torch.dtype:
    with named(function):
        return getattr(torch, dtypes.parse("out_dtype", given).name)


def result_type(function: str, out_dtype: Any, post_ops: Sequence[Any]) -> torch.dtype | None:
    """`out_dtype` for a schema, once it is sure that nothing else is done to the result."""
    if post_ops:
        raise ValueError(f"{function}: post_ops have no derivative; apply them with torch, or use xkern.{function}")
    return out_dtype if out_dtype is None or isinstance(out_dtype, torch.dtype) else _named_type(function, out_dtype)


def refuse_weighing(function: str, nodata: Any, alpha: bool) -> None:
    """For a derivative of a call with these options."""
    if nodata is not None or alpha:
        raise NotImplementedError(f"{function}: nodata and alpha have no derivative; detach() the inputs")


def as_list(given: Any, count: int = 1) -> list[Any]:
    """A sequence's items, or one item `count` times."""
    return list(given) if options.is_sequence(given) else [given] * count


def needs_autocast(x: Any) -> bool:
    """Whether autocast is on for this argument's device, and would convert its type."""
    eligible = is_autocast_on() and isinstance(x, Tensor) and x.is_floating_point() and x.dtype != torch.float64
    return eligible and x.device.type in ("cpu", "cuda") and torch.is_autocast_enabled(x.device.type)


def total(terms: Sequence[Tensor]) -> Tensor:
    return functools.reduce(torch.add, terms)


def for_all(count: int, is_batched: bool, x: Tensor) -> Tensor:
    """Under vmap: with the axis of the samples, even if they share this tensor."""
    return x if is_batched else x.expand(count, *x.shape)
