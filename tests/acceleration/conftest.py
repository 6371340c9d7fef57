import pytest

from xkern.acceleration import report, thresholds


@pytest.fixture
def at_any_size(monkeypatch):
    """Measured kinds are taken however small the call, so that the tests do not depend on a machine's timings."""
    monkeypatch.setattr(thresholds, "pays", lambda kind, elements: None not in kind)
    for library in "cv2", "scipy", "pillow", "torch":
        pytest.importorskip({"pillow": "PIL"}.get(library, library))
        monkeypatch.setattr(f"xkern.acceleration._{library}._SMALL", 0)


@pytest.fixture(autouse=True)
def _nothing_is_left_running():
    yield
    assert not any(report.watching.values())
