import pytest


@pytest.fixture
def small_blocks():
    """Makes new images lie in several blocks, as those over 16 MB do."""
    core = pytest.importorskip("PIL.Image").core
    usual = core.get_block_size()
    core.set_block_size(4096)
    yield
    core.set_block_size(usual)
