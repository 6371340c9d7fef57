"""What each parameter of each operator takes and what it must refuse, written from the manual alone."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import xkern as xk
from tests.support.data import FLOATS, INTEGERS, disguises
from tests.support.look_alikes import HONOURED, REFUSED

NAN, INF = float("nan"), float("inf")
NOT_NUMBERS = ["2", b"2", 1j, np.complex64(2), {}, object(), ..., int, np.timedelta64(2), np.ma.masked]


class Role(NamedTuple):
    good: list  # the first is that of the ordinary call. Each of the others is valid in its place
    forms: Callable[[Any], list]  # other ways to write a good value, which must give the same bits
    bad: list


def _scalars(number, types):
    """It in each of these types that holds it exactly, bare and as a 0-d array."""
    with np.errstate(all="ignore"):
        cast = [np.array(number).astype(dtype) for dtype in types]
    exact = [each for each in cast if each.item() == number or (each != each and number != number)]
    return [*exact, *(each[()] for each in exact)]


def _integer_forms(number):
    return [] if number is None else _scalars(number, INTEGERS)


def _real_forms(number):
    number = number.item() if isinstance(number, np.generic) else number
    return [] if number is None else [float(number), *_scalars(number, [*INTEGERS, *FLOATS])]


def _sequence_forms(forms, types):
    def sequences(given):
        if not isinstance(given, tuple):
            return forms(given)
        with np.errstate(all="ignore"):
            arrays = [cast for dtype in types if np.array_equal(cast := np.array(given).astype(dtype), given)]
        mixed = tuple(forms(each)[-1 - i] for i, each in enumerate(given))
        return [list(given), mixed, *arrays, *map(tuple, arrays), arrays[-1][::-1].copy()[::-1]]

    return sequences


def _unless_none(good):
    return [] if any(each is None for each in good) else [None]


def _not_integers(least):
    return [2.0, 2.5, NAN, True, *_scalars(2, FLOATS), *NOT_NUMBERS, -(10**400), least - 1, *_integer_forms(least - 1)]


def integer(*good, least, bad=()):
    return Role(good, _integer_forms, [*_not_integers(least), (2,), *_unless_none(good), *bad])


def integers(*good, least, bad=()):
    """One for each axis, or if a good value is one number, also that."""
    whole = next(each for each in good if isinstance(each, tuple))
    entries = [(*whole[:-1], each) for each in (*_not_integers(least), None)]
    shapes = [(), whole * 3, [list(whole)], np.array([whole]), np.array(whole, float), set(whole), iter(whole), "12"]
    return Role(good, _sequence_forms(_integer_forms, INTEGERS), [*entries, *shapes, 2.0, *_unless_none(good), *bad])


def real(*good, bad=(NAN, INF, -INF, 10**400)):
    typed = [form for each in bad if isinstance(each, float) for form in _real_forms(each)]
    return Role(good, _real_forms, [*NOT_NUMBERS, [[1.0]], *_unless_none(good), *bad, *typed])


def reals(*good, bad):
    whole = next(each for each in good if isinstance(each, tuple))
    entries = [(*whole[:-1], each) for each in (*NOT_NUMBERS, None)]
    forms = _sequence_forms(_real_forms, [*INTEGERS, *FLOATS])
    return Role(good, forms, [*entries, *NOT_NUMBERS, whole * 5, [list(whole)], *_unless_none(good), *bad])


def flag(*good):
    def forms(given):
        return [] if given is None else [np.bool_(given), *(dtype.type(given) for dtype in INTEGERS)]

    return Role(good, forms, [2, -1, 0.5, "True", [True], *NOT_NUMBERS, *_unless_none(good)])


def word(*good, bad=()):
    def forms(given):
        return [given.upper(), given.lower(), np.str_(given)] if isinstance(given, str) else []

    some = next(each for each in good if each is not None)
    return Role(good, forms, ["", f"{some} ", some.encode(), 1, True, np.array([1, 2]), {}, *_unless_none(good), *bad])


def dtype(*good):
    def forms(given):
        return [] if given is None else [given.upper(), np.dtype(given), np.dtype(given).type]

    return Role(good, forms, ["", "float24", "complex64", object, np.str_, 3, [1], "M8[s]"])


def _array_forms(x):
    return [] if x is None else [*disguises(x).values(), *(disguise(x) for disguise in HONOURED.values())]


def _not_arrays(x):
    others = [x + 0j, x.astype(object), x.astype("U3"), [x.tolist(), 1], "x", object(), {}]
    return [*others, *(disguise(x) for disguise, _ in REFUSED.values())]


def array(*good, bad=None):
    """Unless it is told which shapes are `bad`, three more axes and none at all are."""
    x = next(each for each in good if each is not None)
    shapes = [x[None, None, None], np.zeros((), x.dtype)] if bad is None else bad
    return Role(good, _array_forms, [*_not_arrays(x), *shapes, *_unless_none(good)])


def _images(*given):
    def forms(images):
        return [tuple(images), *([images[0], each] for each in _array_forms(images[1]))]

    first, second = given
    odd = [*_not_arrays(second), None, second[0], second[1:], second.astype("f8"), second[:, :0]]
    return Role([list(given)], forms, [None, 3, "xy", [], *([first, each] for each in odd)])


def _index(*good, count):
    def forms(given):
        return [] if given is None else [*(np.array(given, each) for each in INTEGERS), tuple(given)]

    some = next(each for each in good if each is not None)
    strays = [np.array([*some[:-1], each], dtype) for each, dtype in ((-1, "i1"), (count, "u1"), (2**63, "u8"))]
    odd = [np.array(some, "f4"), np.array(some, bool), [some], some * 2, 0, "01", np.ma.masked_array(some)]
    return Role(good, forms, [*strays, [*some[:-1], count], [*some[:-1], 10**30], [*some[:-1], None], *odd])


@xk.fuse
def _gated(x, gate, bias):
    return (x + bias) * xk.math.sigmoid(gate)


def _fused(x, gate, bias, **options):
    return _gated(x, gate, bias, **options)


def _fused_backward(x, gate, bias, out=None, **options):
    """The gradient of `bias`, if that is an array of floats."""
    outs = None if out is None else (None, None, out)
    return _gated.backward(x, gate, bias, wrt=(2,), out=outs, **options)[2]


def function(name):
    return {"fuse": _fused, "fuse.backward": _fused_backward}.get(name) or getattr(xk, name)


def roles(rng):
    """By operator and parameter."""

    def floats(*shape):
        return rng.standard_normal(shape).astype("float32")

    def of_shape(shape):
        """No other will do."""
        return array(floats(*shape), bad=[floats(*shape)[..., 1:], floats(*shape)[0], floats(*shape)[None]])

    def shape_of(shape, *bad):
        return integers(shape, least=0, bad=[shape[:1], 7, *bad])

    image, warped, weight, filtered = (2, 4, 5, 9), (2, 4, 3, 7), (2, 3, 7, 2, 3, 3, 3), (2, 6, 3, 7)
    pixels = floats(*image)
    pixels[:, -1] = abs(pixels[:, -1]) + 0.5  # as an alpha
    src, bytes_too = array(pixels), array(pixels, (abs(pixels) * 60).astype("uint8"))
    operand = array(floats(4, 1, 9), floats(1), bad=[floats(4, 2, 9), floats(3)])
    anything = array(pixels, bad=[floats(2, 4, 5, 8)])
    shared = {
        "layout": word(None, "NCHW", bad=["NNHW", "HWC", "NCDHW", "nChw8c"]),
        "channels": integer(None, 4, least=0, bad=[3, 5]),
    }
    finish = {
        "out_layout": word(None, "NHWC", "nChw8c", bad=["NCDHW", "NHW", "CHW"]),
        "out_dtype": dtype(None, "float16"),
    }
    masking = {
        "nodata": real(None, -100, NAN, bad=[1e300, 10**400]),
        "min_valid": real(0.5, 0, 1, bad=[-0.5, 2.0, NAN]),
        "alpha": flag(None, False, True),
        "post_ops": Role([()], lambda _: [[]], [None, 3, "relu", ["relu"], xk.post.eltwise("relu")]),
    }
    sampling = {
        "interpolation": word("linear", "nearest", "cubic", "nearest_up", bad=["area"]),
        "border": word("constant", "replicate", "reflect", "reflect_101", "wrap", "fill", bad=["zeros"]),
        "border_value": reals(0, None, 100, 0.5, (1, 2, 3, 127), bad=[(1, 2, 3), ()]),
        "index": _index(None, [1, 1], count=2),
        **shared,
    }
    mapped = {
        "map_xy": array(4 * floats(2, 3, 7, 2), bad=[floats(2, 3, 7, 1), floats(7, 2), floats(3, 3, 7, 2), (1, 2)]),
        "coordinates": word("pixel", "offset", "normalized", "normalized_align_corners", bad=["half_pixel"]),
        **sampling,
    }
    tilts = np.eye(3, dtype="f4") + floats(2, 3, 3) * np.float32([[0.2], [0.2], [0.01]])
    moved = {
        "matrix": array(
            tilts[:, :2].copy(), tilts, tilts[0].astype("f8"), bad=[floats(3, 2), floats(3, 2, 3), tilts > 0, floats(6)]
        ),
        "samples": integer(1, 2, 16, least=1, bad=[17, np.uint8(255)]),
        **sampling,
    }
    boxes = [(1, 0, 8, 5), (8.5, 0.25, -1, 127)]
    wrong_boxes = [(1, 0, 1, 5), (9, 0, 12, 5), (0, 0, NAN, 5), (0, 0, INF, 5), (0, 5)]
    resize = {
        "interpolation": word("linear", "nearest", "cubic", "lanczos", "area", bad=[("linear",) * 3, ("linear", 1)]),
        "coordinates": word("half_pixel", "align_corners", "asymmetric", bad=["pixel"]),
        "antialias": flag(False, True),
        "border": word(None, *sampling["border"].good, bad=["zeros"]),
        "border_value": sampling["border_value"],
        **shared,
        **finish,
        "layout": shared["layout"]._replace(good=["NCHW"]),
    }
    box = {"box": reals(None, *boxes, bad=[*wrong_boxes, 3])}
    filtering = {
        "border": word("constant", "replicate", "reflect", "reflect_101", "wrap", bad=["fill"]),
        "border_value": reals(1, None, 0.5, (1, 2, 3, 127), bad=[(1, 2, 3), ()]),
        **shared,
        **finish,
        "layout": resize["layout"],
    }
    bell = {
        "sigma": reals(0.75, 0, (2, 0.5), 100, bad=[-1, NAN, INF, 1e300, (1, 1, 1)]),
        "order": integers(0, 1, (2, 0), least=0, bad=[3]),
        "truncate": real(4, 0, 2.5, bad=[-1, NAN, INF, 1e300]),
        **filtering,
    }
    mean = {"size": integers((3, 4), 1, (255, 2), least=1, bad=[2**62]), **filtering}
    kernels = {
        "weights": Role(
            [((1, 2), (-1, 0, 3)), (None, (2,))],
            lambda given: [[each and np.array(each, dtype) for each in given] for dtype in ("i1", "f2", ">f8")],
            [None, 3, "12", (1, 2), np.eye(2), [[1]], [[1], []], [[1], [NAN]], [[1], [1j]], [[1], "1"], [[1], [[1]]]],
        ),
        **filtering,
    }
    window = {
        "size": integer(3, 4, 127, 255, least=1),
        "alpha": real(0.5, 2, np.float16(0.1)),
        "beta": real(0.75, 1),
        "k": real(1.0, 100),
        "mode": word("across", "within"),
        "even_window": word("shrink", "before", "after"),
        **shared,
    }
    window["layout"] = word(None, "NCHW", "NHWC", bad=["NNHW", "NDHW", "CHW"])
    steps = {
        "stride": integers(1, (1, 1), least=1, bad=[0, 2]),
        "padding": integers(0, (0, 0), least=0, bad=[-1, 1]),
        "dilation": integers(1, (1, 1), least=1, bad=[0, 2]),
    }
    gated = {"x": anything, "gate": operand, "bias": array(floats(5, 1), bad=[floats(6, 1)])}
    return {
        "elemwise": {"mode": word("sub", "max", "true_div", bad=["shl"]), "a": anything, "b": operand},
        "fuse": {**gated, "out_dtype": finish["out_dtype"]},
        "fuse.backward": {**gated, "grad_out": of_shape(image)},
        "reorder": {
            "x": bytes_too,
            "layout": word("NCHW", "NHWC", bad=["NNHW", "HWC", "nChw8c"]),
            "out_layout": word("NHWC", "nChw16c", bad=["NCDHW", "NHW", "CHW"]),
            "channels": shared["channels"],
        },
        "remap": {"src": bytes_too, **mapped, **finish, **masking},
        "remap_backward_data": {"grad_out": of_shape(warped), "src_shape": shape_of(image, (2, 3, 5, 9)), **mapped},
        "remap_backward_map": {"src": src, "grad_out": of_shape(warped), **mapped},
        "warp": {
            "src": bytes_too,
            "size": integers((3, 7), (2, 127), None, 12, least=0, bad=[(2**62, 2**62)]),
            **moved,
            **finish,
            **masking,
        },
        "warp_backward_data": {
            "grad_out": array(floats(*warped)),
            "src_shape": shape_of(image, (2, 3, 5, 9)),
            **moved,
        },
        "warp_backward_matrix": {"src": src, "grad_out": array(floats(*warped)), **moved},
        "resample": {
            "src": bytes_too,
            "size": integers((3, 7), (127, 2), (1, 255), 6, least=0, bad=[(2**62, 2**62)]),
            **resize,
            **box,
            **masking,
        },
        "resample by scale": {
            "src": array(floats(1, 1, 10, 200)),
            "scale": reals(1.5, 2, (13, 2), np.float32(0.7), np.float16(0.1), bad=[0, -1.0, NAN, INF, (1, 0), 1e300]),
            "layout": word("NCHW"),
            "box": reals(None, (0, 0, 127, 10), bad=[]),
        },
        "resample_backward": {
            "grad_out": array(floats(*warped)),
            "src_size": integers((5, 9), (2, 127), least=1),
            **resize,
            **box,
        },
        "resample_many": {
            "images": _images(pixels[0], pixels[1, :, 1:, 2:].copy()),
            "size": integers((3, 7), (2, 127), least=0),
            "boxes": Role(
                [None, boxes, boxes[::-1]],
                lambda given: [] if given is None else [np.array(given, each) for each in ("f2", "f4", "f8")],
                [boxes[0], boxes * 2, *([boxes[0], each] for each in wrong_boxes), "boxes", np.ma.masked_array(boxes)],
            ),
            "index": _index(None, [1, 0], count=2)._replace(bad=[[0, 2], [0, -1], [0.0, 1.0], [[0, 1]], "01"]),
            **resize,
            **masking,
            "layout": word("CHW", bad=["NCHW", "HW"]),
        },
        "gaussian": {"src": bytes_too, **bell, **masking},
        "gaussian_backward": {"grad_out": src, **bell},
        "box_filter": {"src": bytes_too, **mean, **masking},
        "box_filter_backward": {"grad_out": src, **mean},
        "correlate": {"src": bytes_too, **kernels, "post_ops": masking["post_ops"]},
        "correlate_backward": {"grad_out": src, **kernels},
        "spline_coefficients": {
            "src": bytes_too,
            "border": word("reflect_101", "reflect", "wrap", bad=["constant", "replicate"]),
            "layout": word("NCHW", "NHWC", "CDHW", bad=["HW"]),
        },
        "lrn": {"src": array(pixels, bad=[pixels.ravel(), pixels.astype("i4")]), **window},
        "lrn_backward": {"src": of_shape(image), "grad_out": of_shape(image), **window},
        "group_local": {
            "src": array(pixels),
            "weight": array(floats(*weight)),
            "bias": array(floats(*filtered[1:]), None, bad=[floats(5, 3, 7)]),
            **steps,
        },
        "group_local_backward_data": {
            "weight": of_shape(weight),
            "grad_out": of_shape(filtered),
            "src_shape": shape_of(image, (2, 4, 5, 10)),
            **steps,
        },
        "group_local_backward_weight": {
            "src": of_shape(image),
            "grad_out": of_shape(filtered),
            "weight_shape": shape_of(weight, weight[::-1]),
            **steps,
        },
        "group_local_weight_shape": {
            "src_shape": shape_of((2, 4, 120, 127), (2, 3, 120, 127)),
            "out_channels": integer(6, 126, least=0, bad=[7]),
            "kernel_size": integers(3, (100, 127), least=1, bad=[0, 128]),
            "groups": integer(2, 1, least=1, bad=[3]),
            "stride": integers(1, (127, 100), least=1),
            "padding": integers(0, 127, (100, 255), least=0),
            "dilation": integers(1, (50, 63), least=1, bad=[64]),
        },
    }
