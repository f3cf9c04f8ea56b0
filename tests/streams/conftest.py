import pytest


@pytest.fixture
def detector(default_detector):
    """Streams do not depend on the back end."""
    return default_detector


@pytest.fixture(autouse=True)
def _every_stream_cleans_up(_nothing_is_left_running):
    pass
