"""The doubles are worth something only if they catch mistakes. Each test makes one in our code."""

import numpy as np
import pytest

from edgesdk import Detector, EdgeSDKError
from edgesdk.runtimes.tensorrt.engine import Engine
from edgesdk.runtimes.tensorrt.gpu import Gpu
from edgesdk.runtimes.tensorrt.memory import TensorSpec
from edgesdk.runtimes.tensorrt.stream import Stream
from tests.runtimes.tensorrt.machines import doubled
from tests.support import COLOURS, patch_frame

_undo, _launch = Gpu.undo, Stream.launch
_kept = []


def _never_warm(stream, enqueue):
    stream._warm_ups = 0
    _launch(stream, enqueue)


def _writes_too_soon(stream, enqueue):
    _launch(stream, enqueue)
    enqueue.__self__.input += np.uint8(1)


MISTAKES = {
    "no synchronisation": (Stream, "synchronize", lambda _: None, "Self-check failed"),
    "a small buffer": (TensorSpec, "padded_bytes", 256, "too small|overrun|overlaps"),
    "a capture before the first enqueue": (Stream, "launch", _never_warm, "during a capture"),
    "an input written in flight": (Stream, "launch", _writes_too_soon, "wrote to an input"),
    "no current context": (Gpu, "current", lambda _: memoryview(b""), "no current GPU"),
    "a leak": (Gpu, "undo", lambda gpu, name, handle: name == "cuMemFree" or _undo(gpu, name, handle), "device memory"),
    "an engine left open": (Engine, "close", lambda engine: _kept.append(engine), "ICudaEngine"),
}


@pytest.mark.parametrize("mistake", list(MISTAKES))
def test_a_mistake_is_caught(mistake, monkeypatch, cache):
    *patch, complaint = MISTAKES[mistake]
    monkeypatch.setattr(*patch)
    with (
        pytest.raises((AssertionError, EdgeSDKError), match=complaint),
        doubled(),
        Detector(COLOURS, backend="tensorrt") as detector,
    ):
        detector.predict(patch_frame())
    _kept.clear()
