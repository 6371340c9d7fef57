import itertools

import numpy as np
import pytest

import xkern as xk
from tests.support.process import ROOT
from xkern.compat import pillow

Image = pytest.importorskip("PIL.Image")
from tests.pillow.reference import BYTE_MODES, box_in, noise, resized, side, text  # noqa: E402

FILTERS = range(6)
ARRAY_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


def _assert_same(ours, theirs, *call):
    assert (ours.mode, ours.size) == (theirs.mode, theirs.size)
    assert [band.tobytes() for band in ours.split()] == [band.tobytes() for band in theirs.split()], call


@pytest.mark.parametrize("mode", BYTE_MODES)
def test_noise_has_pillows_pixels(mode, rng, only_directly):
    for longest in [12, 90, 400] * 30:
        width, height, *size = (side(rng, longest) for _ in range(4))
        call = noise(rng, mode, width, height), tuple(size), int(rng.integers(6)), box_in(rng, width, height)
        with only_directly():
            _assert_same(pillow.resize(*call), resized(*call), *call)


@pytest.mark.parametrize("resample", [None, *FILTERS])
@pytest.mark.parametrize("threads", [1, 3])
def test_text_and_a_photograph_have_pillows_pixels(resample, threads, monkeypatch):
    monkeypatch.setattr("xkern.core.threads._chosen", threads)
    photograph = Image.open(ROOT / "tests" / "data" / "astronaut.jpg")
    for image in photograph, text(2300, 700), text(300, 900).convert("L"):
        for size in (224, 224), (1333, 800), (image.width, 77), (77, image.height), (3, 5000), (1, 1):
            _assert_same(pillow.resize(image, size, resample), resized(image, size, resample), image, size)


def test_nearest_gathers_the_roundings_that_pillow_does():
    for width, new in itertools.product(range(1, 40), repeat=2):
        ramp = Image.frombytes("L", (width, 1), bytes(range(width)))
        _assert_same(pillow.resize(ramp, (new, 1), pillow.NEAREST), ramp.resize((new, 1), Image.NEAREST))


def test_every_colour_and_alpha_is_rounded_as_in_pillow():
    pairs = np.stack(np.indices((256, 256), np.uint8), axis=-1)
    image = Image.fromarray(pairs)
    for resample in pillow.BOX, pillow.LANCZOS:
        _assert_same(pillow.resize(image, (512, 256), resample), resized(image, (512, 256), resample))
    assert pillow.resize(pairs, (256, 256)).tobytes() == pillow.resize(image, (256, 256)).tobytes() == pairs.tobytes()


@pytest.mark.parametrize("box", [(9, 2, 9, 5), (2, 7, 5, 7), (3, 3, 3, 3), (0, 0, 0, 7)])
@pytest.mark.parametrize("mode", ["RGBA", "F"])
def test_an_empty_box_gives_what_it_does_in_pillow(box, mode, rng):
    image = noise(rng, "RGBA", 9, 7).convert(mode)
    for resample in FILTERS:
        ours, theirs = pillow.resize(image, (4, 5), resample, box), resized(image, (4, 5), resample, box)
        np.testing.assert_allclose(np.asarray(ours), np.asarray(theirs), atol=1e-4)


@pytest.mark.parametrize("mode", ["I;16", "I;16L", "I", "F"])
def test_wider_samples_are_within_one_level_or_a_rounding(mode, rng):
    for _ in range(100):
        width, height, *size = (side(rng, 70) for _ in range(4))
        top = {"I": 2**30, "F": 1}.get(mode, 65535)
        samples = (rng.random((height, width)).round(rng.choice([0, 9])) * top).astype(
            {"I": "i4", "F": "f4"}.get(mode, "u2")
        )
        image, resample = Image.frombytes(mode, (width, height), samples.tobytes()), int(rng.integers(6))
        call = image, tuple(size), resample, box_in(rng, width, height)
        ours, theirs = pillow.resize(*call), resized(*call)
        assert ours.mode == mode
        allowed = 0 if resample == pillow.NEAREST else 1e-6 if mode == "F" else 1
        assert np.abs(np.asarray(ours, float) - np.asarray(theirs, float)).max() <= allowed, call


def test_big_endian_samples_are_resized_as_numbers(rng):
    samples = rng.integers(0, 65536, (20, 30)).astype(np.uint16)
    swapped = Image.frombytes("I;16B", (30, 20), samples.astype(">u2").tobytes())
    ours = pillow.resize(swapped, (17, 31))
    assert ours.mode == "I;16B"
    np.testing.assert_array_equal(np.asarray(ours), np.asarray(pillow.resize(Image.fromarray(samples), (17, 31))))


def test_the_result_is_an_ordinary_image_with_the_palette_and_info(rng):
    image = noise(rng, "RGBA", 30, 20).quantize(40)
    image.info["dpi"] = (72, 72)
    ours, theirs = pillow.resize(image, (11, 50), Image.Resampling.LANCZOS), image.resize((11, 50))
    assert ours == theirs and ours.info == {"dpi": (72, 72)} and ours.info is not image.info
    _assert_same(ours.convert("RGBA"), theirs.convert("RGBA"))
    ours.load()[0, 0] = 3
    assert ours.getpixel((0, 0)) == 3


@pytest.mark.parametrize("mode", ["L", "RGB", "LA", "RGBA", "I"])
def test_an_image_in_several_blocks_is_copied_where_it_is_read(mode, rng, small_blocks, monkeypatch):
    image, regions, copied = noise(rng, "RGBA", 300, 200).convert(mode), [], xk.core.images.copied
    monkeypatch.setattr(xk.core.images, "copied", lambda *given: regions.append(given[1]) or copied(*given))
    for resample, box in itertools.product(FILTERS, [None, (100.5, 60, 180, 90)]):
        call = image, (150, 120), resample, box
        gaps = np.asarray(pillow.resize(*call), int) - np.asarray(resized(*call), int)
        assert np.abs(gaps).max() <= (mode == "I"), call
    assert len(regions) == 12 and (mode == "I" or regions[-1] == ((58, 92), (98, 182)))


@pytest.mark.parametrize("mode", BYTE_MODES)
def test_a_result_in_several_blocks_has_pillows_pixels_and_can_be_written(mode, rng, small_blocks):
    image = noise(rng, mode, 30, 20)
    for resample in FILTERS:
        result = pillow.resize(image, (150, 120), resample)
        _assert_same(result, resized(image, (150, 120), resample))
        assert not result.readonly


def test_an_image_over_borrowed_memory_is_read_rightly(rng):
    memory = rng.integers(0, 256, 40 * 50, np.uint8)
    for stride, direction in (0, 1), (50, 1), (0, -1):
        image = Image.frombuffer("L", (30, 40), memory, "raw", "L", stride, direction)
        _assert_same(pillow.resize(image, (21, 55)), resized(image, (21, 55)))
        np.testing.assert_array_equal(xk.binary.add(image, 0), np.asarray(image))


def _views(pixels):
    """Yields arrays with the same values that lie otherwise."""
    channels = pixels.shape[2]
    yield pixels
    yield pixels[::-1, :, ::-1].copy()[::-1, :, ::-1]
    yield pixels[:, ::-1].copy()[:, ::-1]
    yield np.ascontiguousarray(pixels.transpose(2, 0, 1)).transpose(1, 2, 0)
    yield np.pad(pixels, [(0, 0), (1, 2), (4 - channels, 0)])[:, 1:-2, 4 - channels :]


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_an_array_is_taken_as_fromarray_would_take_it(channels, rng):
    for _ in range(25):
        width, height, *size = (side(rng, 150) for _ in range(4))
        image, call = noise(rng, ARRAY_MODES[channels], width, height), (tuple(size), int(rng.integers(6)))
        expected = np.asarray(resized(image, *call, box := box_in(rng, width, height)))
        np.testing.assert_array_equal(pillow.resize(np.asarray(image), *call, box), expected, strict=True)
        for view in _views(np.atleast_3d(image)):
            np.testing.assert_array_equal(pillow.resize(view, *call, box), np.atleast_3d(expected), strict=True)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_cuda_has_pillows_pixels(channels, cuda, rng, monkeypatch):
    on_host = pillow.apply_or_replay
    monkeypatch.setattr(pillow, "apply_or_replay", lambda *given: on_host(*given, device=cuda))
    for resample in [*FILTERS] * 4:
        width, height, *size = (side(rng, 70) for _ in range(4))
        image, call = (
            noise(rng, ARRAY_MODES[channels], width, height),
            (tuple(size), resample, box_in(rng, width, height)),
        )
        assert pillow.resize(np.asarray(image), *call).tobytes() == resized(image, *call).tobytes(), (image, call)


def test_a_tensor_gives_a_tensor(rng):
    torch = pytest.importorskip("torch")
    image = noise(rng, "RGB", 30, 20)
    ours = pillow.resize(torch.from_numpy(np.array(image)), np.array([9, 44]), box=[1, 2, 20, 15])
    assert ours.equal(torch.from_numpy(np.array(resized(image, (9, 44), None, (1, 2, 20, 15)))))


def test_the_constants_are_pillows():
    assert all(getattr(pillow, name) == Image.Resampling[name] for name in pillow.__all__ if name.isupper())


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        (((0, 3),), ValueError, "at least 1"),
        ((4,), TypeError, "width, height"),
        (((2.0, 3),), TypeError, "integer"),
        (((2**31, 3),), ValueError, "32 bits"),
        (((2, 3), 6), NotImplementedError, "MKS2013"),
        (((2, 3), 9), ValueError, "resample must be"),
        (((2, 3), "bicubic"), TypeError, "resample must be"),
        (((2, 3), None, (0, 0, 9, 4)), ValueError, "within"),
        (((2, 3), None, (3, 0, 2, 4)), ValueError, "within"),
        (((2, 3), None, (-1e300, 0, 2, 4)), ValueError, "within"),
        (((2, 3), None, (0, 0, np.nan, 4)), ValueError, "finite"),
        (((2, 3), None, (0, 0, 2)), TypeError, "left, top"),
    ],
)
def test_bad_arguments_are_refused(arguments, error, words):
    for image in Image.new("RGB", (8, 6)), Image.new("F", (8, 6)), np.zeros((6, 8), np.uint8):
        with pytest.raises(error, match=f"^pillow.resize: .*{words}"):
            pillow.resize(image, *arguments)


@pytest.mark.parametrize(
    ("image", "error", "words"),
    [
        (np.zeros((6, 8), np.float32), TypeError, "uint8"),
        (np.zeros((3, 6, 8), np.uint8), ValueError, "channels last"),
        (np.zeros(8, np.uint8), ValueError, "shape"),
        (np.zeros((0, 8), np.uint8), ValueError, "must have pixels"),
    ],
)
def test_bad_arrays_are_refused(image, error, words):
    with pytest.raises(error, match=words):
        pillow.resize(image, (4, 4))
