"""`python -m tests.api.fuzz NAMES [ROUNDS [SEED]]` tries good, bad and wild arguments on operators, under caps.

Each good value of `roles` must give the reference's result, in every form of writing it, and each bad one a clear error
with `out` untouched. A wild call, of which nobody knows which it is, must do one or the other. Arrays border on
forbidden pages.
"""

import contextlib
import faulthandler
import sys
import warnings

import numpy as np

import xkern as xk
from tests.api.reference import expected
from tests.api.roles import INF, NAN, function, roles
from tests.emulator import emulated_cuda
from tests.support.compare import as_float64, assert_close, assert_same_bits
from tests.support.guarded import guarded

MEMORY_CAP, SECONDS_CAP = 6 << 30, 120  # the time allows for compiling on a busy machine
MOST_EMULATED_BYTES = 8 << 20  # of a result. The emulator keeps dozens of bytes of history for each
MIXTURES = 20  # calls with all arguments in other forms at once

NUMBERS = [0, 1, 2, 3, -1, 7, 2**31, 2**63, -(2**63) - 1, 10**30, 10**400, 0.5, -2.5, 1e300, NAN, INF, -INF]
NUMBERS += [np.int8(-128), np.uint8(200), np.uint64(2**64 - 1), np.int16(3), np.float16(2.5), np.float32(NAN)]
ODDITIES = [None, True, "", "2", b"linear", 1j, (), [], {}, object(), ..., [[1], [2, 3]], np.int8(2), np.array(3), int]
SEQUENCES = [(2,), (3, 4), [0, 5], (1, 1, 1), (-1, 2), (2.0, 2), (None, 2), (10**12, 10**12), (2**62, 0), range(10**9)]
WORDS = """add POW shl nearest Bilinear bicubic area lanczos constant WRAP reflect reflect_101 offset normalized
align_corners asymmetric within before after nhwc NDHW CDHW HWC NC NCDHW nChw8c NHWCD4
NNHW float16 int8 complex64""".split()


def pick(rng, items):
    return items[rng.integers(len(items))]


def spoil_array(x, rng):
    axis = int(rng.integers(x.ndim))
    wild = np.where(rng.random(x.shape) < 0.1, rng.choice([NAN, INF, -INF], x.shape), x).astype(x.dtype)
    return pick(
        rng,
        [
            *(x[0], x[None], x.ravel(), x.T, x.tolist(), np.flip(x, axis), np.ma.masked_array(x), wild),
            *(np.take(x, np.arange(length) % x.shape[axis], axis) for length in (0, 1, 3, 8, 17)),
            *(
                np.abs(x).astype(dtype)
                for dtype in ("uint8", "int64", "bool", "float64", ">f4", "complex64", "U3", "O")
            ),
        ],
    )


def spoil(given, rng):
    if rng.random() < 0.7:
        if isinstance(given, np.ndarray):
            return spoil_array(given, rng)
        if isinstance(given, list):
            return [given[0], spoil_array(given[1], rng)]
        if isinstance(given, tuple) and given:
            axis = rng.integers(len(given))
            return (*given[:axis], pick(rng, NUMBERS), *given[axis + 1 :])
        return pick(rng, WORDS if isinstance(given, str) or (given is None and rng.random() < 0.6) else NUMBERS)
    return pick(rng, pick(rng, [NUMBERS, ODDITIES, SEQUENCES]))


def attempt(name, arguments, **more):
    try:
        return function(name)(**arguments, **more)
    except (ValueError, TypeError, MemoryError) as error:
        assert str(error).startswith(f"{name}: ") and len(str(error)) < 700, f"unclear: {error!r}"
        return error


def cancellation(name, arguments, exact):
    """A negative alpha takes LRN's base near 0, where one rounding of its sum moves the result by this much."""
    if not name.startswith("lrn") or not arguments["alpha"] < 0:
        return 0
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(
            abs(expected(name, arguments | {"alpha": float(arguments["alpha"]) * (1 + 2**-22)}) - exact)
        )


def check_result(got, exact, slack):
    if got.dtype.kind in "iub":
        limits = (0, 1) if got.dtype == bool else (np.iinfo(got.dtype).min, np.iinfo(got.dtype).max)
        assert_close(
            got, np.clip(np.nan_to_num(as_float64(exact)), *map(float, limits)), 1e-6, 1 if got.dtype != bool else 0
        )
        return
    with np.errstate(over="ignore"):
        exact = as_float64(np.asarray(exact).astype(got.dtype))
    finite = np.isfinite(exact)  # whether a sum is infinite or NaN depends on its order
    assert got.shape == exact.shape
    overflows = (abs(exact) > 1e32) & np.isinf(as_float64(got)) & (got.itemsize < 8)  # in a factor, such as a power
    finite &= ~overflows
    assert np.array_equal(np.isfinite(as_float64(got)), finite)
    tolerance = (2e-3 if got.itemsize == 2 else 2e-5) * max(1, np.abs(exact[finite]).max(initial=0))
    assert_close(got[finite], exact[finite], atol=np.broadcast_to(tolerance + slack, got.shape)[finite])


def check_call(name, arguments, ordinary, rng):
    """Returns whether the call was taken."""
    result = attempt(name, arguments)
    if name == "group_local_weight_shape":
        assert isinstance(result, Exception) or result == expected(name, arguments)
        return not isinstance(result, Exception)
    is_emulated = getattr(result, "nbytes", 0) <= MOST_EMULATED_BYTES
    on_gpu = attempt(name, arguments, device="cuda") if is_emulated else result
    if result is None:  # there is no gradient of an integer or a number
        assert on_gpu is None and (np.asarray(arguments["bias"]).dtype.kind != "f" or not np.ndim(arguments["bias"]))
        return True
    if isinstance(result, Exception):
        assert repr(on_gpu) == repr(result)
        out = np.full_like(ordinary, 7)
        assert isinstance(attempt(name, arguments, out=out), Exception) and (out == 7).all()
        return False
    if result.nbytes > MEMORY_CAP // 8:  # a wild size was valid, and its reference in float64 would not fit
        return True
    if result.size:
        exact = expected(name, arguments)
        check_result(result, exact, cancellation(name, arguments, exact))
    if not (result.dtype == np.float64 and name in ("elemwise", "lrn", "lrn_backward")):
        assert_same_bits(on_gpu, result)
    assert_same_bits(attempt(name, arguments, out=guarded(np.zeros_like(result), rng.random() < 0.5)), result)
    key = next((key for key in arguments if key in ("a", "x", "src", "grad_out")), None)
    if type(x := arguments.get(key)) is np.ndarray and x.dtype.isnative:
        memory = np.zeros(x.nbytes + result.nbytes + 8, np.uint8)
        moved = memory[: x.nbytes].view(x.dtype).reshape(x.shape)
        moved[...] = x
        out = memory[pick(rng, [0, 8]) :][: result.nbytes].view(result.dtype).reshape(result.shape)
        assert_same_bits(attempt(name, {**arguments, key: moved}, out=out), result)
    return True


@contextlib.contextmanager
def trying(name, changed):
    faulthandler.dump_traceback_later(SECONDS_CAP, exit=True)
    try:
        yield
    except Exception as error:
        shown = {key: (x.shape, x.dtype) if getattr(x, "size", 0) > 9 else x for key, x in changed.items()}
        error.add_note(f"{name} with {shown}"[:600])
        raise


def bordering(arguments, rng):
    """With each plain array beside a forbidden page."""

    def moved(x):
        is_plain = type(x) is np.ndarray and x.flags.c_contiguous and x.dtype != object
        return guarded(x, rng.random() < 0.5) if is_plain else x

    return {key: moved(x) for key, x in arguments.items()}


def check_same(name, arguments, result):
    """Both by the CPU's short way and, as a GPU call is, described in full."""
    for more in ({}, {"device": "cuda"}) if isinstance(result, np.ndarray) else ({},):
        got = attempt(name, arguments, **more)
        assert not isinstance(got, Exception), f"refused: {got!r}"
        assert_same_bits(got, result)
        assert type(got) is type(result) and all(type(length) is int for length in getattr(got, "shape", got))


def try_good(name, roles, usual, rng):
    count, ordinary = 0, function(name)(**usual)
    for key, role in roles.items():
        for value in role.good:
            with trying(name, {key: value}):
                arguments = bordering(usual | {key: value}, rng)
                result = function(name)(**arguments)
                assert check_call(name, arguments, ordinary, rng)
            for form in role.forms(value):
                with trying(name, {key: form}):
                    check_same(name, usual | {key: form}, result)
                count += 1
    for _ in range(MIXTURES):
        mixed = {key: pick(rng, [usual[key], *role.forms(usual[key])]) for key, role in roles.items()}
        with trying(name, mixed):
            check_same(name, mixed, ordinary)
    return count + MIXTURES


def try_bad(name, roles, usual, rng):
    ordinary = function(name)(**usual)
    for key, role in roles.items():
        for value in role.bad:
            with trying(name, {key: value}):
                assert isinstance(attempt(name, usual | {key: value}), Exception), "taken"
                assert not check_call(name, usual | {key: value}, ordinary, rng)
    return sum(len(role.bad) for role in roles.values())


def try_wild(name, usual, rounds, rng):
    ordinary, taken = function(name)(**usual), 0
    for _ in range(rounds):
        changed = {key: spoil(usual[key], rng) for key in rng.choice(list(usual), rng.integers(1, 3)).tolist()}
        with trying(name, changed):
            taken += check_call(name, bordering(usual | changed, rng), ordinary, rng)
    return taken


def fuzz(label, rounds, seed):
    rng, name = np.random.default_rng(seed), label.partition(" ")[0]
    own = roles(rng)[label]
    usual = {key: role.good[0] for key, role in own.items()}
    good, bad, taken = (
        try_good(name, own, usual, rng),
        try_bad(name, own, usual, rng),
        try_wild(name, usual, rounds, rng),
    )
    print(f"{label}: {good} good forms matched, {bad} bad values refused, {taken} of {rounds} wild calls taken")


if __name__ == "__main__":
    faulthandler.enable()
    warnings.simplefilter("error")
    with emulated_cuda() if xk.devices() == ["cpu"] else contextlib.nullcontext():
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
        for each in sys.argv[1].split(","):
            fuzz(each, int(sys.argv[2]) if sys.argv[2:] else 400, int(sys.argv[3]) if sys.argv[3:] else 0)
