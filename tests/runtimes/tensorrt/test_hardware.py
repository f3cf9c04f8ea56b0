"""Real checkpoints on real TensorRT. `pytest -m tensorrt -s` runs these and the suite that all back ends share."""

import shutil
import statistics
import time

import cv2
import pytest

import edgesdk
from edgesdk.datasets import list_frames
from edgesdk.evaluation.verify import check_device
from tests.runtimes.tensorrt.machines import real_tensorrt
from tests.support import COLOURS, run_cli, shared

pytestmark = pytest.mark.tensorrt

CHECKPOINTS = {"yolov8n-deeppcb.pt": "deeppcb", "yolo11n-neu-det.pt": "neu-det"}


@pytest.fixture(scope="module", params=CHECKPOINTS)
def converted(request, tmp_path_factory):
    real_tensorrt()
    pytest.importorskip("ultralytics")
    folder, data = tmp_path_factory.mktemp("hardware"), shared(CHECKPOINTS[request.param])
    checkpoint = shutil.copy(shared(f"models/{request.param}"), folder)
    edgesdk.convert(checkpoint, folder / "model.edge", data=data)
    return checkpoint, folder / "model.edge", list_frames(data)[:100]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_real_frames_verify(converted, precision):
    _, bundle, files = converted
    with edgesdk.Detector(bundle, backend="tensorrt", precision=precision) as detector:
        check = check_device(detector, files)
    assert check.passed, check


def test_an_engine_is_exported(tmp_path):
    real_tensorrt()
    run_cli("export", COLOURS, "--to", "tensorrt", "-o", tmp_path)
    assert {file.name for file in tmp_path.iterdir()} == {"colours.engine", "colours.json"}


def median_ms(predict, frames):
    times = []
    for frame in frames * 4:
        start = time.perf_counter()
        predict(frame)
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times[len(frames) :])


def test_frame_to_boxes_is_quicker_than_ultralytics_on_its_own_engine(converted):
    from ultralytics import YOLO

    checkpoint, bundle, files = converted
    frames = [cv2.imread(str(file)) for file in files]
    with edgesdk.Detector(bundle, backend="tensorrt", precision="fp16") as detector:
        geometry = detector.bundle.manifest.geometry
        size = [geometry.height, geometry.width]
        peer = YOLO(YOLO(checkpoint).export(format="engine", quantize=16, imgsz=size), task="detect")
        theirs = median_ms(lambda frame: peer.predict(frame, imgsz=size, verbose=False)[0].boxes.data.cpu(), frames)
        ours = median_ms(detector.predict, frames)
    print(f"\n{detector}: {ours:.2f} ms a frame. Ultralytics on TensorRT in FP16: {theirs:.2f} ms.")
    assert ours < theirs
