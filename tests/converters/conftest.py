import importlib
import sys
from pathlib import Path
from unittest import mock

import pytest

FORK = Path(__file__).parent / "fork"


@pytest.fixture
def fork():
    """The test fork's `models.yolo`, importable only for the length of a test."""
    pytest.importorskip("torchvision")
    with mock.patch.object(sys, "path", [str(FORK), *sys.path]):
        sys.modules["a_plotting_package_that_nobody_has"] = mock.Mock()
        yield importlib.import_module("models.yolo")
    for name in list(sys.modules):
        if name.partition(".")[0] in ("models", "utils", "a_plotting_package_that_nobody_has"):
            del sys.modules[name]
