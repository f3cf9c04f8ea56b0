import pytest

pytest.importorskip("edgesdk._engine", reason="the native back end was not built")
pytest.importorskip("onnx")


@pytest.fixture(autouse=True)
def _as_many_threads_as_asked_for(monkeypatch):
    monkeypatch.setattr("edgesdk.runtimes.native.runtime.usable_cores", lambda: 1000)
