import contextlib
import os
import tempfile
import threading
import time
from collections import Counter

import psutil
import pytest
from hypothesis import HealthCheck, settings

from edgesdk import Detector, _imaging
from edgesdk.system.telemetry import opt_out
from tests.runtimes.tensorrt.machines import doubled, real_tensorrt
from tests.support import COLOURS, need_native

opt_out()
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _leave_the_home_folder_alone():
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(EDGESDK_CACHE=f"{folder}/cache", YOLO_CONFIG_DIR=folder, YOLOV5_CONFIG_DIR=folder)
        os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")
        yield


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache of this test's own."""
    monkeypatch.setenv("EDGESDK_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(
    params=[
        "native",
        "openvino",
        "onnxruntime",
        "tensorrt-double",
        pytest.param("tensorrt", marks=pytest.mark.tensorrt),
    ]
)
def backend(request):
    """Every test that takes this is part of the suite that all back ends must pass."""
    if request.param == "tensorrt-double":
        with doubled():
            yield "tensorrt"
        return
    if request.param == "tensorrt":
        real_tensorrt()
    elif request.param == "native":
        need_native()
    else:
        pytest.importorskip(request.param)
    yield request.param


@pytest.fixture
def detector(backend):
    with Detector(COLOURS, backend=backend, precision="fp32") as opened:
        yield opened


@pytest.fixture
def default_detector():
    with Detector(COLOURS) as opened:
        yield opened


@pytest.fixture(params=_imaging.instruction_sets())
def simd(request):
    _imaging.use_instruction_set(request.param)
    yield request.param
    _imaging.use_instruction_set(_imaging.instruction_sets()[-1])


@pytest.fixture
def _nothing_is_left_running():
    """Every stream, however it ends, must take its threads and its capture process with it."""
    yield
    give_up = time.monotonic() + 20
    while (left := _running()) and time.monotonic() < give_up:
        time.sleep(0.05)
    assert not left


def _running():
    threads = [thread.name for thread in threading.enumerate() if thread.name.startswith("edgesdk")]
    children = (child.as_dict(["cmdline"])["cmdline"] or [] for child in psutil.Process().children())
    return threads + [command for command in children if "edgesdk.streams.capture_worker" in command]


class Outcomes(Counter):
    @contextlib.contextmanager
    def of_call(self, name="the call"):
        try:
            yield
        except ValueError:
            self[name, "refused"] += 1
        else:
            self[name, "answered"] += 1


@pytest.fixture
def outcomes():
    """For a fuzzer, which proves nothing unless many of its inputs are answered and many refused."""
    yield (counts := Outcomes())
    assert counts
    assert all(min(counts[name, "answered"], counts[name, "refused"]) >= 10 for name, _ in list(counts)), counts
