"""Keeps torch.compile out of xkern, whose planning and compiler it would spend many seconds tracing.

A call ends the graph, and runs as it does anywhere else. Nothing here imports torch, so the two functions at the end
carry the marks of `torch.compiler.assume_constant_result` and `torch.compiler.disable` by hand.
"""

import inspect
import sys
from collections.abc import Callable
from typing import Any


def is_tracing() -> bool:
    """Tells whether Dynamo is tracing. It may be asked only once torch._dynamo is imported."""
    return bool(sys.modules["torch"].compiler.is_dynamo_compiling()) and _skip_frames()


def _skip_frames() -> bool:
    """Dynamo runs this while it traces. It would otherwise compile each function that is called outside its graph."""
    dynamo = sys.modules["torch._dynamo"]
    skip = dynamo.types.FrameExecStrategy(dynamo.types.FrameAction.SKIP, dynamo.types.FrameAction.SKIP)
    for name, module in list(sys.modules.items()):
        if name.startswith("xkern.") and not name.startswith("xkern.torch"):
            members = list(vars(module).values())
            for each in members + [
                method for owner in members if type(owner) is type for method in vars(owner).values()
            ]:
                if inspect.isfunction(each) and (inner := inspect.unwrap(each)).__globals__ is vars(module):
                    for function in (each, inner):
                        dynamo.eval_frame.set_code_exec_strategy(function.__code__, skip)
    return True


def outside_graph(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


vars(_skip_frames).update(_dynamo_marked_constant=True)
vars(outside_graph).update(
    _torchdynamo_disable=True,
    _torchdynamo_disable_msg="xkern's plain functions run outside the graph; those of xkern.torch compile into it",
)
