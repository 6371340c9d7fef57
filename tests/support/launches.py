from typing import NamedTuple

import numpy as np

from xkern.ops import binding, prepared, replay
from xkern.ops.apply import apply
from xkern.ops.primitive import Primitive
from xkern.ops.resizing import ResizeByRule, RuleOptions


def forget_calls():
    """Makes the next call bind its primitive and plan its launches anew."""
    binding.bound.clear()
    binding.recent.clear()
    replay.replays.clear()
    prepared.prepared_calls.clear()


class _NoOptions(NamedTuple):
    pass


def run_launch(prepare, shape, dtype, arrays, device):
    """Runs a test's own kernel. `prepare` takes the views of the result and of the arrays, and gives the launch."""

    class Own(Primitive):
        name, inputs = "test", ("x",) * (1 + len(arrays))

        def __init__(self, options, types):
            pass

        def measure(self, inputs, numbers):
            return [(shape, dtype, None)], None

        def operations(self, fetch, outs, inputs, sizes):
            return [prepare(*outs, *map(fetch, inputs[1:]))]

    # The first input makes the result a NumPy array, even for a kernel that reads none.
    return apply(Own, _NoOptions(), (np.zeros(1), *arrays), device=device)


class _Adapter(ResizeByRule):
    name = "adapter"


def resize_by_rule(x, size, rule, layout, numbers=None, device=None, **options):
    return apply(_Adapter, RuleOptions(rule, layout, **options), (x,), (size, numbers), device=device)
