"""`python -m tests.api.fuzz NAME [ROUNDS [SEED]]` throws wrong and extreme arguments at one function, under caps.

Each call must give the reference's result, or a clear error with `out` untouched. Arrays border on forbidden pages.
"""

import contextlib
import faulthandler
import resource
import sys
import warnings

import numpy as np

import xkern as xk
from tests.api.reference import expected
from tests.emulator import emulated_cuda
from tests.support.compare import as_float64, assert_close, assert_same_bits
from tests.support.guarded import guarded

MEMORY_CAP, SECONDS_CAP = 6 << 30, 120  # the time allows for compiling on a busy machine
NAN, INF = float("nan"), float("inf")

NUMBERS = [0, 1, 2, 3, -1, 7, 2**31, 2**63, -(2**63) - 1, 10**30, 10**400, 0.5, -2.5, 1e300, NAN, INF, -INF]
ODDITIES = [None, True, "", "2", b"linear", 1j, (), [], {}, object(), ..., [[1], [2, 3]], np.int8(2), np.array(3), int]
SEQUENCES = [(2,), (3, 4), [0, 5], (1, 1, 1), (-1, 2), (2.0, 2), (None, 2), (10**12, 10**12), (2**62, 0), range(10**9)]
WORDS = """add POW shl nearest Bilinear bicubic area lanczos constant WRAP reflect reflect_101 offset normalized
align_corners asymmetric within before after nhwc NDHW CDHW HWC NC NCDHW nChw8c NHWCD4
NNHW float16 int8 complex64""".split()


def base_call(name, rng):
    def floats(*shape):
        return rng.standard_normal(shape).astype("float32")

    image, warped, weight, filtered = (2, 4, 5, 9), (2, 4, 3, 7), (2, 3, 7, 2, 3, 3, 3), (2, 6, 3, 7)
    where = {"map_xy": 4 * floats(2, 3, 7, 2), "interpolation": "linear", "border": "constant", "border_value": 0}
    shared = {"layout": None, "channels": None}
    warp = {**where, **shared, "coordinates": "pixel"}
    resize = {"interpolation": "linear", "coordinates": "half_pixel", "antialias": False, "layout": "NCHW"}
    resize |= {"out_layout": None, "out_dtype": None, "channels": None}
    window = {"size": 3, "alpha": 0.5, "beta": 0.75, "k": 1.0, "mode": "across", "even_window": "shrink", **shared}
    steps = {"stride": 1, "padding": 0, "dilation": 1}
    return {
        "elemwise": {"mode": "sub", "a": floats(*image), "b": floats(4, 1, 9)},
        "reorder": {"x": floats(*image), "layout": "NCHW", "out_layout": "NHWC", "channels": None},
        "remap": {"src": floats(*image), **warp},
        "remap_backward_data": {"grad_out": floats(*warped), "src_shape": image, **warp},
        "remap_backward_map": {"src": floats(*image), "grad_out": floats(*warped), **warp},
        "resample": {"src": floats(*image), **resize, "post_ops": ()}
        | ({"size": (3, 7), "scale": None} if rng.random() < 0.5 else {"size": None, "scale": 1.5}),
        "resample_backward": {"grad_out": floats(*warped), "src_size": (5, 9), **resize},
        "lrn": {"src": floats(*image), **window},
        "lrn_backward": {"src": floats(*image), "grad_out": floats(*image), **window},
        "group_local": {"src": floats(*image), "weight": floats(*weight), "bias": floats(*filtered[1:]), **steps},
        "group_local_backward_data": {
            "weight": floats(*weight),
            "grad_out": floats(*filtered),
            "src_shape": image,
            **steps,
        },
        "group_local_backward_weight": {
            "src": floats(*image),
            "grad_out": floats(*filtered),
            "weight_shape": weight,
            **steps,
        },
        "group_local_weight_shape": {"src_shape": image, "out_channels": 6, "kernel_size": 3, "groups": 2, **steps},
    }[name]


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
        if isinstance(given, tuple) and given:
            axis = rng.integers(len(given))
            return (*given[:axis], pick(rng, NUMBERS), *given[axis + 1 :])
        return pick(rng, WORDS if isinstance(given, str) or (given is None and rng.random() < 0.6) else NUMBERS)
    return pick(rng, pick(rng, [NUMBERS, ODDITIES, SEQUENCES]))


def attempt(name, arguments, **more):
    try:
        return getattr(xk, name)(**arguments, **more)
    except (ValueError, TypeError, MemoryError) as error:
        assert str(error).startswith(f"{name}: ") and len(str(error)) < 700, f"unclear: {error!r}"
        return error


def check_result(got, exact):
    if got.dtype.kind in "iub":
        limits = (0, 1) if got.dtype == bool else (np.iinfo(got.dtype).min, np.iinfo(got.dtype).max)
        assert_close(
            got, np.clip(np.nan_to_num(as_float64(exact)), *map(float, limits)), 1e-6, 1 if got.dtype != bool else 0
        )
        return
    with np.errstate(over="ignore"):
        exact = as_float64(np.asarray(exact).astype(got.dtype))
    finite = np.isfinite(exact)  # whether a sum is infinite or NaN depends on its order
    assert got.shape == exact.shape and np.array_equal(np.isfinite(as_float64(got)), finite)
    tolerance = (2e-3 if got.itemsize == 2 else 2e-5) * max(1, np.abs(exact[finite]).max(initial=0))
    assert_close(got[finite], exact[finite], atol=tolerance)


def check_call(name, arguments, ordinary, rng):
    """Returns whether the call was taken."""
    result = attempt(name, arguments)
    if name == "group_local_weight_shape":
        assert isinstance(result, Exception) or result == expected(name, arguments)
        return not isinstance(result, Exception)
    on_gpu = attempt(name, arguments, device="cuda")
    if isinstance(result, Exception):
        assert repr(on_gpu) == repr(result)
        out = np.full_like(ordinary, 7)
        assert isinstance(attempt(name, arguments, out=out), Exception) and (out == 7).all()
        return False
    if result.size:
        check_result(result, expected(name, arguments))
    if not (result.dtype == np.float64 and name in ("elemwise", "lrn", "lrn_backward")):
        assert_same_bits(on_gpu, result)
    assert_same_bits(attempt(name, arguments, out=guarded(np.zeros_like(result), rng.random() < 0.5)), result)
    key = next(key for key in arguments if key in ("a", "x", "src", "grad_out"))
    if type(x := arguments[key]) is np.ndarray and x.dtype.isnative:
        memory = np.zeros(x.nbytes + result.nbytes + 8, np.uint8)
        moved = memory[: x.nbytes].view(x.dtype).reshape(x.shape)
        moved[...] = x
        out = memory[pick(rng, [0, 8]) :][: result.nbytes].view(result.dtype).reshape(result.shape)
        assert_same_bits(attempt(name, {**arguments, key: moved}, out=out), result)
    return True


def fuzz(name, rounds, seed):
    rng, taken = np.random.default_rng(seed), 0
    ordinary = getattr(xk, name)(**base_call(name, rng))
    for _ in range(rounds):
        arguments = base_call(name, rng)
        changed = {key: spoil(arguments[key], rng) for key in rng.choice(list(arguments), rng.integers(1, 3)).tolist()}
        for key, x in (arguments | changed).items():
            plain = type(x) is np.ndarray and x.flags.c_contiguous and x.dtype != object
            arguments[key] = guarded(x, rng.random() < 0.5) if plain else x
        faulthandler.dump_traceback_later(SECONDS_CAP, exit=True)
        try:
            taken += check_call(name, arguments, ordinary, rng)
        except Exception as error:
            error.add_note(
                f"with { {key: (x.shape, x.dtype) if isinstance(x, np.ndarray) else x for key, x in changed.items()} }"[
                    :600
                ]
            )
            raise
    assert 0 < taken < rounds
    print(f"{name}: {taken} taken, {rounds - taken} refused")


if __name__ == "__main__":
    faulthandler.enable()
    warnings.simplefilter("error")
    with emulated_cuda() if xk.devices() == ["cpu"] else contextlib.nullcontext():
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
        for each in sys.argv[1].split(","):
            fuzz(each, int(sys.argv[2]) if sys.argv[2:] else 400, int(sys.argv[3]) if sys.argv[3:] else 0)
