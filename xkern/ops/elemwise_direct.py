"""The direct way for any elementwise formula. See `ops.direct`."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from xkern.core.arrays import NUMPY, TORCH, kind_of
from xkern.core.dtypes import DType, uint8
from xkern.core.view import CPU, View
from xkern.formulas.typed import Typed
from xkern.ops import direct
from xkern.plans.broadcasting import broadcast_shapes, common_order

if TYPE_CHECKING:
    from xkern.cpu.runtime.operator import Operator

Resolved = tuple["Operator", tuple[DType, ...]]
Guesses = dict[tuple[Any, ...], tuple["Operator", DType, int]]
_MOST_GUESSED_ELEMENTS = 1 << 20  # a larger call gains nothing, and its result may need recycled memory
_NAMELESS = ("",) * 256  # for a message that nobody sees


@direct.cached
def resolved(resolve: Callable[..., Typed], options: tuple[Any, ...], *given: Any) -> Resolved:
    """The operator of `resolve(*options, *types)`, and its results' types. `given` has dtypes, int and float."""
    from xkern.cpu.elemwise.driver import operator

    numbers = {i: each for i, each in enumerate(given) if each is int or each is float}
    formula = resolve(*options, *[numbers.get(i) or direct.dtype_of(each) for i, each in enumerate(given)])
    return operator(formula.graph, numbers, dict(formula.ranges)), formula.results


def remember(
    guesses: Guesses,
    prefix: tuple[Any, ...],
    resolve: Callable[..., Typed],
    options: tuple[Any, ...],
    arguments: Sequence[Any],
    result: Any,
) -> None:
    """After a call of one result has gone the direct way. Its key is the `prefix`, and then the arguments' types."""
    if type(result) is np.ndarray and all([type(each) in (np.ndarray, int, float) for each in arguments]):
        types = [each.dtype if type(each) is np.ndarray else type(each) for each in arguments]
        for position, each in enumerate(arguments, 1):
            if type(each) is np.ndarray and each.shape == result.shape:
                guesses[*prefix, *types] = resolved(resolve, options, *types)[0], result.dtype, position
                return


def guessed(guess: tuple["Operator", DType, int], given: list[Any]) -> Any:
    """The result, if it is shaped like the same argument as last time. `given` is `out` and then the arguments.

    No shapes are compared here: the driver declines if the others do not broadcast to that one.
    """
    operator, dtype, position = guess
    out, like = given[0], given[position]
    if out is None:
        if like.size > _MOST_GUESSED_ELEMENTS or not like.flags.c_contiguous:
            return None
        out = given[0] = np.empty(like.shape, dtype)
    elif type(out) is not np.ndarray or out.dtype != dtype or out.shape != like.shape:
        return None
    return out if operator.run((given,)) else None


def evaluate(
    resolve: Callable[..., Typed],
    options: tuple[Any, ...],
    arguments: Sequence[Any],
    outs: Sequence[Any] | None,
    order: tuple[int, ...] | None = None,
    wanted: tuple[int, ...] | None = None,
) -> Sequence[Any] | None:
    """The results, for numbers with NumPy's arrays or with torch's, unless they would not have the `wanted` shape."""
    types, memory, shapes, arrays = [], [], [], []
    for each in arguments:
        kind = type(each)
        if kind is float or kind is int:
            types.append(kind)
            memory.append(each)
        else:
            types.append(each.dtype)
            shapes.append(each.shape)
            if kind is np.ndarray:
                memory.append(each)
                arrays.append(each)
            elif isinstance(each, np.generic):
                memory.append(np.asarray(each))
            else:
                memory.append(kind_of(each).host_memory(each))
                arrays.append(each)
                if memory[-1] is None:
                    return None
    operator, dtypes = resolved(resolve, options, *types)
    first, shape = arrays[0], shapes[0]
    if shapes.count(shape) != len(shapes):
        shape = broadcast_shapes(_NAMELESS, shapes)
    if wanted is not None and shape != wanted:
        return None
    if type(first) is not np.ndarray:
        return _on_tensors(operator, dtypes, arrays, memory, tuple(shape), outs, order)
    if outs is None:
        if len(shape) > 1 and order is None and not (first.flags.c_contiguous and first.shape == shape):
            order = _order(arrays, shape)
        outs = [NUMPY.allocate(shape, dtype, order, CPU) for dtype in dtypes]
    elif not all(
        type(x) is np.ndarray and x.shape == shape and x.dtype == t for x, t in zip(outs, dtypes, strict=True)
    ):
        return None
    return outs if operator.run(([*outs, *memory],)) else None


def _order(arrays: Sequence[Any], shape: tuple[int, ...]) -> tuple[int, ...] | None:
    if all(x.flags.c_contiguous if type(x) is np.ndarray else x.is_contiguous() for x in arrays):
        return None
    strides = [x.strides if type(x) is np.ndarray else x.stride() for x in arrays]  # only their ranking counts
    return common_order(
        [View(0, x.shape, own, uint8, CPU, None) for x, own in zip(arrays, strides, strict=True)], shape
    )


def _on_tensors(
    operator: "Operator",
    dtypes: tuple[DType, ...],
    arrays: list[Any],
    memory: list[Any],
    shape: tuple[int, ...],
    outs: Sequence[Any] | None,
    order: tuple[int, ...] | None,
) -> Sequence[Any] | None:
    results = outs
    if results is None:
        order = order or _order(arrays, shape)
        results = [direct.new_tensor(arrays[0], shape, dtype, order) for dtype in dtypes]
    elif not all(direct.is_tensor_of(out, shape, dtype) for out, dtype in zip(results, dtypes, strict=True)):
        return None
    if not operator.run(([*[x if x is None else TORCH.host_memory(x) for x in results], *memory],)):
        return None
    for out in outs or ():
        TORCH.written(out)
    return results
