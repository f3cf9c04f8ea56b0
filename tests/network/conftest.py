import pytest

pytest.importorskip("edgesdk._network", reason="the native back end is built only for Linux on x86-64")
pytest.importorskip("onnx")
