import pytest

pytest.importorskip("edgesdk._engine", reason="the native back end is built only for Linux on x86-64")
pytest.importorskip("onnx")
