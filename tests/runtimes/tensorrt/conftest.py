import pytest

from tests.runtimes.tensorrt.machines import doubled


@pytest.fixture
def machine(cache):
    """A doubled RTX card with TensorRT 10.3, and an empty cache."""
    with doubled() as opened:
        yield opened
