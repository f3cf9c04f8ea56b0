"""From frame to masks, and to oriented boxes, at 640: edgesdk beside Ultralytics on OpenVINO as it comes.

python -m benchmarks.outlines
"""

import shutil
from collections.abc import Callable
from typing import Any

import cv2

import edgesdk
from benchmarks.interleaving import interleaved_ms
from benchmarks.markdown import print_markdown
from benchmarks.workloads import DATA, EXPORTS
from edgesdk.images import list_images

_SET, _SIZE, _ROUNDS = DATA / "magnetic-tile", 640, 5


def rows_for(task: str) -> list[list[str]]:
    from ultralytics import YOLO

    folder = EXPORTS / f"yolo11n-{task}-{_SIZE}"
    checkpoint, bundle = folder / "model.pt", folder / "model.edge"
    if not bundle.exists():
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(DATA / "models" / f"yolo11n-{task}-magnetic-tile.pt", checkpoint)
        YOLO(checkpoint).export(format="openvino", imgsz=_SIZE)
        # The model was trained at 256, so its accuracy at this size says nothing. INT8 is only timed.
        edgesdk.convert(checkpoint, bundle, data=_SET, imgsz=_SIZE, precision="int8", max_drop=1)
    peer = YOLO(folder / "model_openvino_model", task={"seg": "segment", "obb": "obb"}[task])
    fp32, int8 = (edgesdk.Detector(bundle, precision=precision) for precision in ("fp32", "int8"))
    tools: dict[str, Callable[[Any], object]] = {
        "Ultralytics": lambda frame: peer.predict(frame, imgsz=_SIZE, verbose=False),
        "FP32": fp32.predict,
        "INT8": int8.predict,
    }
    frames = [cv2.imread(str(file)) for file in list_images(_SET / "images" / "val")]
    rows = []
    for name, has_defects in (("with detections", True), ("clean", False)):
        times = interleaved_ms(
            tools, [frame for frame in frames if bool(len(fp32.predict(frame))) == has_defects], _ROUNDS
        )
        theirs = times.pop("Ultralytics")
        rows.append(
            [f"YOLO11n-{task}, {name}", f"{theirs:.1f}", *(f"{ms:.1f} ({theirs / ms:.2f}x)" for ms in times.values())]
        )
    return rows


if __name__ == "__main__":
    print_markdown(["Frames", "Ultralytics, ms", "edgesdk FP32", "edgesdk INT8"], rows_for("seg") + rows_for("obb"))
