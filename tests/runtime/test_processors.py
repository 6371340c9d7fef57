"""Results do not depend on the processor. LLVM splits vectors that are too wide, so any machine runs every width."""

import functools

import pytest

from tests.support.process import python

pytestmark = pytest.mark.more

_WIDTH = "from xkern.cpu import machine; print(machine.VECTOR_BYTES)"


@functools.cache
def _digests(**variables):
    """The width of the vectors, and then a line for each result."""
    return python(f"{_WIDTH}; from tests.support import digests; digests.main()", **variables).splitlines()


@pytest.mark.parametrize("width", ["16", "32", "64"])
def test_every_width_gives_the_same_bits(width):
    if width != _digests()[0]:
        assert _digests(XKERN_VECTOR_BYTES=width) == [width, *_digests()[1:]]
    assert len({line.split()[-1] for line in _digests()}) == len(_digests()) > 20


def test_a_processor_without_avx_fma_or_f16c_gives_the_same_bits():
    assert _digests(NUMBA_CPU_NAME="generic")[1:] == _digests()[1:]


def test_another_width_is_refused():
    with pytest.raises(AssertionError, match="XKERN_VECTOR_BYTES must be 16, 32 or 64, got '8'"):
        python(_WIDTH, XKERN_VECTOR_BYTES=8)
