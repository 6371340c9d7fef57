"""Every private name of torch that xkern uses. torch.library offers no forward mode and no torch.func without them."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function as allow_single_level
from torch.autograd import forward_ad, profiler
from torch.autograd.function import _SingleLevelFunction as SingleLevelFunction
from torch.nn import Parameter

__all__ = [
    "SingleLevelFunction",
    "add_batch_axis",
    "allow_single_level",
    "below_autograd",
    "constant_result",
    "empty_on_cpu",
    "forward_mode",
    "guard_attribute",
    "is_autocast_on",
    "is_forward_mode_on",
    "is_observed",
    "is_tracing",
    "needs_of",
    "older_vmap_level",
    "outside_graph",
    "outside_transforms",
    "pending_changes",
    "primal",
    "remove_batch_axis",
    "schema_of",
]

Function = TypeVar("Function", bound=Callable[..., object])

add_batch_axis, remove_batch_axis = torch._add_batch_dim, torch._remove_batch_dim
below_autograd = torch._C._AutoDispatchBelowAutograd
empty_on_cpu = torch._C._dynamo.guards._empty_strided_cpu  # it goes round the dispatcher, as inductor's code does
forward_mode = forward_ad._set_fwd_grad_enabled
is_autocast_on = torch._C._is_any_autocast_enabled
is_tracing = torch._C._is_tracing
is_forward_mode_on = torch._C._is_fwd_grad_enabled
outside_transforms = torch._C._DisableFuncTorch

_OLDER_VMAP_LEVELS = 64
NOTHING, BACKWARD, DISPATCHER = "nothing", "backward", "dispatcher"
_is_compiling = torch.compiler.is_dynamo_compiling
_is_transformed = torch._C._are_functorch_transforms_active
_dispatch_modes = torch._C._len_torch_dispatch_stack
_is_grad_enabled = torch.is_grad_enabled
_has_function_mode = torch._C._is_torch_function_mode_enabled


def is_observed() -> bool:
    """Tells whether a transform, a mode, a tracer or the profiler must see each operator."""
    return bool(
        _is_transformed()
        or _dispatch_modes()
        or _has_function_mode()
        or is_tracing()
        or forward_ad._current_level >= 0
        or profiler._is_profiler_enabled
    )


def needs_of(arguments: Sequence[Any]) -> str:
    """Says what must see a call on these arguments: `NOTHING`, only the `BACKWARD` pass, or torch's `DISPATCHER`."""
    if _is_compiling() or is_observed():
        return DISPATCHER
    requires_grad = False
    try:
        for each in arguments:
            if each is None:
                continue
            if type(each) is Tensor or type(each) is Parameter:
                if not each.data_ptr():
                    return DISPATCHER
                requires_grad = requires_grad or each.requires_grad
            elif isinstance(each, Tensor):
                return DISPATCHER
    except RuntimeError:  # it is sparse, or left over from a transform
        return DISPATCHER
    return BACKWARD if requires_grad and _is_grad_enabled() else NOTHING


def constant_result(function: Function) -> Function:
    """Does what `torch.compiler.assume_constant_result` does. That imports Dynamo, which takes as long as torch."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


def outside_graph(function: Callable[..., Any], reason: str) -> Callable[..., Any]:
    """Does what `torch.compiler.disable` does, and imports Dynamo only when the function is called."""
    disabled = torch._disable_dynamo(function)
    vars(disabled).update(_torchdynamo_disable=True, _torchdynamo_disable_msg=reason)
    return disabled


def primal(tensor: torch.Tensor) -> torch.Tensor:
    """Drops the tangent. `unpack_dual` does not know the level while the compiler traces, and there is only one."""
    return torch._unpack_dual(tensor, 0).primal


def older_vmap_level(tensor: torch.Tensor) -> int:
    """Returns the innermost level of torch's older vmap at which a tensor has samples, or 0."""
    levels = range(_OLDER_VMAP_LEVELS - 1, 0, -1) if torch._C._functorch.is_legacy_batchedtensor(tensor) else ()
    return next((level for level in levels if len(remove_batch_axis(tensor, level, 0, 0))), 0)


def schema_of(overload: torch._ops.OpOverload) -> torch.FunctionSchema:
    return overload._schema


def guard_attribute(module: str, *names: str) -> None:
    """While Dynamo traces, ties its graph to the value of an attribute, which is read anew before each call."""
    from torch._dynamo.guards import GuardBuilder, install_guard
    from torch._dynamo.source import AttrSource
    from torch._dynamo.symbolic_convert import InstructionTranslator

    source: torch._guards.Source = InstructionTranslator.current_tx().import_source(module)
    for name in names:
        source = AttrSource(source, name)
    install_guard(source.make_guard(GuardBuilder.EQUALS_MATCH))


def pending_changes() -> list[tuple[int | None, set[str]]]:
    """Returns the id of each object that the code which Dynamo is tracing has changed, and the attributes it has set.

    None stands for a module's globals.
    """
    from torch._dynamo.symbolic_convert import InstructionTranslator
    from torch._dynamo.variables import NewGlobalVariable

    effects = InstructionTranslator.current_tx().output.side_effects
    return [
        (None if isinstance(variable, NewGlobalVariable) else key, {*effects.store_attr_mutations.get(variable, ())})
        for key, variable in effects.id_to_variable.items()
        if effects.is_modified(variable)
    ]
