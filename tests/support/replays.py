import sys

from xkern.ops.apply import apply


def until_recorded(call):
    """A function's first call loads the native code, and it may be skipping calls after other tests' misses."""
    for _ in range(40):
        call()


def replayed_result(call):
    """Returns the result of a call, having checked that it never came to `apply`."""
    entered = []
    sys.setprofile(lambda frame, event, _: frame.f_code is apply.__code__ and entered.append(event))
    try:
        result = call()
    finally:
        sys.setprofile(None)
    assert not entered, "the call was not replayed"
    return result
