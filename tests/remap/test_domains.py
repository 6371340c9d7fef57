"""The options with which adapters confine positions, against SciPy."""

import numpy as np
import pytest

from tests.remap.support import on
from tests.support.compare import assert_close, assert_same_bits
from tests.support.data import random
from xkern.formulas.positions import Domain
from xkern.ops.apply import apply
from xkern.ops.remap import Remap
from xkern.ops.sampling import Options
from xkern.ops.warp import Warp

ndimage = pytest.importorskip("scipy.ndimage")

MODES = {
    "constant": ("reflect_101", Domain(0, -1)),
    "wrap": ("reflect_101", Domain(0, -1, beyond="wrap")),
    "mirror": ("reflect_101", Domain(0, -1, beyond="reflect")),
    "reflect": ("reflect", Domain(-0.5, -0.5, beyond="reflect")),
    "grid-constant": ("constant", None),
}
FILTERS = ["nearest_up", "linear", "bspline2", "bspline", "bspline4", "bspline5"]


def sample(operator, x, positions, order, mode, fill, size=None, device=None, **more):
    border, domain = MODES[mode]
    options = Options(FILTERS[order], border, domain=domain, as_scipy=True, **more)
    return apply(operator, options, (x, positions, None, None, None), (fill, size, None), None, device)


@pytest.mark.parametrize("mode", MODES)
def test_the_nearest_sample_is_scipys_at_every_tie(mode, device):
    for shape in [(3, 4), (1, 2)]:
        x, at = np.arange(np.prod(shape), dtype="uint8").reshape(shape), np.indices((41, 41)) / 2 - 10
        got = sample(Remap, x, np.float32(np.moveaxis(at[::-1], 0, -1)), 0, mode, 99, device=device)
        assert_same_bits(got, ndimage.map_coordinates(x, at, order=0, mode=mode, cval=99))


@pytest.mark.parametrize(
    "order, mode", [(0, "constant"), (1, "wrap"), (2, "constant"), (3, "wrap"), (4, "grid-constant"), (5, "constant")]
)
def test_a_matrix_gives_scipys_positions(rng, order, mode, device):
    """With these entries, the last bit decides many ties, and whether an edge is inside."""
    x, turn = random(rng, (17, 23)), np.radians(30)
    for linear in ([[0.1, 0.7], [-0.3, 0.2]], [[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]]):
        expected = ndimage.affine_transform(x, linear, (-1, 3), (40, 50), None, order, mode, 7.5, prefilter=False)
        matrix = np.column_stack([np.array(linear)[::-1, ::-1], (3, -1)])
        assert_close(on(device, sample)(Warp, x, matrix, order, mode, 7.5, (40, 50)), expected, atol=2e-6)


def test_scipys_fill_is_blended_before_it_is_rounded(device):
    x, at = np.uint8([[10, 20]]), np.array([[[0, 0, 0]], [[-0.5, 1.25, 5]]])
    got = sample(Remap, x, np.moveaxis(at[::-1], 0, -1), 1, "grid-constant", 300.5, device=device)
    assert_same_bits(got, ndimage.map_coordinates(x, at, order=1, mode="grid-constant", cval=300.5))


def test_positions_count_from_within_a_margin(rng, only_directly):
    x, points = random(rng, (9, 11)), rng.integers(-20, 40, (5, 7, 2)) / 4
    with only_directly():
        got = sample(Remap, x, points, 1, "grid-constant", 0, margin=3)
    assert_same_bits(got, sample(Remap, x, points + 3, 1, "grid-constant", 0))
