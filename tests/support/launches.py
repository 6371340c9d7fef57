from xkern.ops.call import Call
from xkern.plans.description import Description, Result


def run_launch(prepare, shape, dtype, arrays, device):
    """Runs a test's own kernel. `prepare` takes the views of the result and of the arrays, and gives the launch."""
    call = Call(None, device)
    views = [call("x", each) for each in arrays]
    return call.run(Description((Result(shape, dtype),), lambda fetch, out: [prepare(out, *map(fetch, views))]))
