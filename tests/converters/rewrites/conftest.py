import importlib

import pytest


@pytest.fixture(autouse=True)
def every_split(monkeypatch):
    """Tests use tensors so small that splitting their weights would not pay. `undo()` brings the limits back."""
    module = importlib.import_module("edgesdk.converters.rewrites.split_weights")
    monkeypatch.setattr(module, "MIN_VALUES_FOR_A_NODE", 0)
    monkeypatch.setattr(module, "MIN_MEAN_WIDTH", 0)
    return monkeypatch
