"""The gradient for an image that `expand` has repeated, which is most often only wanted as the sum over its copies."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only


def is_repeated(x: Tensor) -> bool:
    """Whether `x` is one image `expand`ed along its first axis, with a gradient."""
    return type(x.grad_fn).__name__ == "ExpandBackward0" and type(x) is Tensor and not x.stride(0) and x.shape[0] > 1


class Unsummed(Tensor):
    """A gradient that is computed when it is used. The backward pass of `expand` gets its sum without the terms.

    Any other use, such as by a hook or by `autograd.grad` for the copies themselves, gets each copy's own gradient.
    """

    _whole: Any

    @staticmethod
    def __new__(cls, shape: Any, like: Tensor, whole: Callable[[], Tensor], summed: Callable[[], Tensor]) -> Any:
        self = Tensor._make_wrapper_subclass(cls, shape, dtype=like.dtype, device=like.device)
        self._whole, self._summed = functools.cache(torch.no_grad()(whole)), summed
        return self

    def __init__(self, *arguments: Any) -> None:
        pass

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        arguments, keywords = tree_map_only(cls, lambda each: each._whole(), (arguments, keywords or {}))
        return function(*arguments, **keywords)

    @classmethod
    def __torch_dispatch__(cls, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        is_summed = function is torch.ops.aten.sum.dim_IntList and 0 in (arguments[1] or ())
        if is_summed and not arguments[0]._whole.cache_info().currsize:
            return function(arguments[0]._summed(), *arguments[1:], **(keywords or {}))
        return cls.__torch_function__(function, types, arguments, keywords)
