"""Tiling beside SAHI on mosaics of DeepPCB, and how its time and memory grow with the frame.

    python -m benchmarks.tiling [--thorough]

Needs ../shared/data, SAHI and Ultralytics. Both sides use 640-pixel tiles, the same overlap and no whole-frame pass.
"""

import argparse
import contextlib
import logging
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from numpy.typing import NDArray

from benchmarks.markdown import print_markdown
from benchmarks.mosaics import IMAGES_EACH, write_mosaics
from benchmarks.workloads import DATA, WORKLOADS
from edgesdk import Detections, Detector
from edgesdk.bundle import read_bundle
from edgesdk.datasets import LabelledSet, load_labelled_set
from edgesdk.evaluation import Evaluation, evaluate, evaluate_detector
from edgesdk.evaluation.scores import MAP_CONF
from edgesdk.images import read_image
from edgesdk.system.machine import package_versions, peak_memory_bytes, processor, usable_cores
from edgesdk.system.telemetry import import_without_telemetry

WORKLOAD = WORKLOADS["yolov8n-640"]
TILE, OVERLAP, CONF, SHIFT_SEED = 640, 0.2, 0.25, 0
SIZES = ((2048, 1024), (4096, 2048), (8192, 4096), (16384, 8192))

Pixels = NDArray[np.uint8]
Predict = Callable[..., Detections]


def export_with_ultralytics(folder: Path, int8: bool) -> str:
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(folder), YOLO_VERBOSE="false")
    import_without_telemetry("openvino")
    from benchmarks.contenders import ultralytics_export

    return str(ultralytics_export(WORKLOAD, "openvino", (TILE, TILE), int8))


def open_sahi(exported: str, names: Sequence[str], **settings: str) -> tuple[Predict, str]:
    """SAHI, which takes RGB frames, and the type that OpenVINO computes in once `settings` are added to its own."""
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    logging.getLogger("sahi").setLevel(logging.ERROR)
    core, compiled = import_without_telemetry("openvino").Core, []
    honest = core.compile_model

    def compile_model(*arguments: Any, config: dict[str, Any], **others: Any) -> Any:
        compiled.append(honest(*arguments, config=config | settings, **others))
        return compiled[-1]

    with mock.patch.object(core, "compile_model", compile_model):  # Ultralytics has no option for either
        model = AutoDetectionModel.from_pretrained("ultralytics", model_path=exported, device="cpu", task="detect")
        model.perform_inference(np.zeros((TILE, TILE, 3), np.uint8))

    def predict(frame: Pixels, conf: float, **merging: Any) -> Detections:
        layout = (TILE, TILE, OVERLAP, OVERLAP)
        found = get_sliced_prediction(
            frame, model, *layout, perform_standard_pred=False, verbose=0, confidence_threshold=conf, **merging
        ).object_prediction_list
        rows = np.array([[*box.bbox.to_xyxy(), box.score.value, box.category.id] for box in found], np.float32)
        rows = rows[np.argsort(-rows[:, 4])]
        class_id = rows[:, 5].astype(np.int64)
        return Detections(rows[:, :4], rows[:, 4], class_id, np.array(names)[class_id], frame.shape[1::-1])

    return predict, compiled[-1].get_property("INFERENCE_PRECISION_HINT").get_type_name()


def timed(predict: Predict, frames: Sequence[Pixels]) -> tuple[list[Detections], float]:
    """The results at the working threshold, and the median seconds from array in to boxes out."""
    predict(frames[0][:TILE, : 2 * TILE], conf=MAP_CONF)
    results, seconds = [], []
    for frame in frames:
        start = time.perf_counter()
        results.append(predict(frame, conf=CONF))
        seconds.append(time.perf_counter() - start)
    return results, statistics.median(seconds)


def score_cells(score: Evaluation) -> list[str]:
    return [f"{value:.3f}" for value in (score.map50, score.map, score.precision, score.recall)]


def compare(bundle: Path, singles: LabelledSet, mosaics: LabelledSet, folder: Path, thorough: bool) -> list[list[str]]:
    frames = [read_image(sample.image) for sample in mosaics.samples]
    rgb_frames, exported = [np.ascontiguousarray(f[..., ::-1]) for f in frames], export_with_ultralytics(folder, False)
    sahi, number_type = open_sahi(exported, mosaics.names)
    working, baseline = timed(sahi, rgb_frames)

    def speed_cells(seconds: float) -> list[str]:
        return [f"{seconds:.2f}", f"{baseline / seconds:.2f}"]

    score = evaluate([sahi(frame, MAP_CONF) for frame in rgb_frames], mosaics, working=working)
    rows = [[f"SAHI, its defaults ({number_type})", *score_cells(score), *speed_cells(baseline)]]
    if number_type != "f32":
        exact, _ = open_sahi(exported, mosaics.names, INFERENCE_PRECISION_HINT="f32")
        rows.append(["SAHI, held to f32", *[""] * 4, *speed_cells(timed(exact, rgb_frames[:3])[1])])
    quantised, _ = open_sahi(export_with_ultralytics(folder, True), mosaics.names)
    working, seconds = timed(quantised, rgb_frames)
    score = evaluate([quantised(frame, MAP_CONF) for frame in rgb_frames], mosaics, working=working)
    rows.append(["SAHI, on the INT8 export", *score_cells(score), *speed_cells(seconds)])
    # At mAP's low threshold SAHI's default turns into NMS by IoU, which need not be its best.
    for kind in ("GREEDYNMM", "NMS") * thorough:
        merge = partial(sahi, postprocess_type=kind, postprocess_match_metric="IOS", force_postprocess_type=True)
        score = evaluate([merge(frame, MAP_CONF) for frame in rgb_frames], mosaics)
        rows.append([f"SAHI, {kind} by IOS", *score_cells(score), "", ""])

    with Detector(bundle, precision="fp32") as detector:
        rows.append(["edgesdk fp32, the single images", *score_cells(evaluate_detector(detector, singles)), "", ""])
    for precision in sorted({"fp32", read_bundle(bundle).manifest.precision}):
        with Detector(bundle, precision=precision, tile=True, tile_overlap=OVERLAP) as detector:
            working, seconds = timed(detector.predict, frames)
            score = evaluate([detector.predict(frame, conf=MAP_CONF) for frame in frames], mosaics, working=working)
        rows.append([f"edgesdk {precision}, tiled", *score_cells(score), *speed_cells(seconds)])
    return rows


def cost_of_size(bundle: Path, picture: Path, size: tuple[int, int]) -> list[str]:
    """Runs in a new process, whose peak memory is then that of this size alone."""
    pattern, (width, height) = read_image(picture)[:1024, :2048, 0].copy(), size
    frame = np.empty((height, width), np.uint8)
    frame.reshape(-1, 1024, width // 2048, 2048)[...] = pattern[:, None]
    with Detector(bundle, tile=True, tile_overlap=OVERLAP) as detector:
        detector.predict(pattern)
        start = time.perf_counter()
        found = detector.predict(frame)
        seconds = time.perf_counter() - start
    figures = (
        f"{seconds:.2f}",
        f"{seconds / frame.size * 1e9:.0f}",
        f"{(peak_memory_bytes() - frame.nbytes) / 1e6:.0f}",
    )
    return [f"{width}x{height}", str(len(found)), *figures]


def scaling(bundle: Path, picture: Path) -> Iterable[list[str]]:
    for size in SIZES:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            yield process.submit(cost_of_size, bundle, picture, size).result()


def main() -> None:
    from benchmarks.contenders import (
        bundle_of,  # its imports would count in the memory of the processes that this starts
    )

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mosaics", type=int, default=12, help="of 16 images each; the set has enough for 12")
    parser.add_argument("--thorough", action="store_true", help="also score SAHI's other ways of merging")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, contextlib.redirect_stdout(sys.stderr):
        folder, bundle = Path(name), bundle_of(WORKLOAD)
        with Detector(bundle) as detector:
            labelled = load_labelled_set(DATA / "deeppcb" / "data.yaml").in_order_of(detector.names)
        count = min(arguments.mosaics, len(labelled.samples) // IMAGES_EACH)
        singles = LabelledSet(labelled.names, labelled.samples[: count * IMAGES_EACH])
        mosaics = write_mosaics(singles, folder, SHIFT_SEED)
        growth = list(scaling(bundle, mosaics.samples[0].image))
        comparison = compare(bundle, singles, mosaics, folder, arguments.thorough)

    print_markdown(["", "mAP50", "mAP50-95", "Precision", "Recall", "Seconds a mosaic", "Speed"], comparison)
    print_markdown(["Frame", "Boxes", "Seconds", "ms a megapixel", "Peak MB beyond the frame"], growth)
    versions = package_versions("openvino", "sahi", "ultralytics", "ultralytics-opencv-headless")
    print(f"{count} mosaics; sizes in {detector.precision}; {processor()['name']}, {usable_cores()} cores; {versions}")


if __name__ == "__main__":
    main()
