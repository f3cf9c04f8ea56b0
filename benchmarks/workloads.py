"""The models and frames that edgesdk and its peers are timed on."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT.parent / "shared" / "data"
EXPORTS = ROOT / "build" / "benchmarks"
YOLOV5_SOURCE = ROOT / ".venv" / "peers" / "yolov5"


@dataclass(frozen=True)
class Workload:
    name: str
    family: Literal["ultralytics", "yolov5", "zoo", "yolox", "rt-detr"]
    checkpoint: Path
    imgsz: int
    frames: Path
    labelled: Path | None = None
    """For mAP, and for INT8."""
    architecture: str | None = None
    """Ultralytics' name for it, if the checkpoint is made here, untrained."""

    @property
    def folder(self) -> Path:
        return EXPORTS / self.name

    def bundle_in(self, folder: Path | None) -> Path | None:
        """The bundle there that is named after the checkpoint, if there is one."""
        bundle = folder and folder / f"{self.checkpoint.stem}.edge"
        return bundle if bundle and bundle.exists() else None


_NEU, _PCB, _COCO, _GC10 = (DATA / name for name in ("neu-det", "deeppcb", "coco", "gc10-det"))
_V8, _V11, _V5 = (DATA / "models" / f"{name}.pt" for name in ("yolov8n-deeppcb", "yolo11n-neu-det", "yolov5n"))
_USERS = DATA / "models" / "yolov8n-neu-det-user.pt"
WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("yolov8n-640", "ultralytics", _V8, 640, _PCB / "images" / "val", _PCB),
        Workload("yolo11n-224", "ultralytics", _V11, 224, _NEU / "images" / "val", _NEU),
        Workload("yolov8n-user-640", "ultralytics", _USERS, 640, _NEU / "images" / "val", _NEU),
        Workload("yolo11n-640-wide", "ultralytics", _V11, 640, _GC10 / "images"),
        Workload("yolo11n-1280-wide", "ultralytics", _V11, 1280, _GC10 / "images"),
        Workload("yolov5n-640", "yolov5", _V5, 640, _COCO / "images" / "val", _COCO),
        Workload("yolox-nano-416", "yolox", DATA / "models" / "yolox-nano.onnx", 416, _COCO / "images" / "val", _COCO),
        Workload(
            "deimv2-atto-320", "rt-detr", DATA / "models" / "deimv2-atto.onnx", 320, _COCO / "images" / "val", _COCO
        ),
        *(
            Workload(f"{name}-640", "ultralytics", EXPORTS / f"{name}.pt", 640, _PCB / "images" / "val", _PCB, name)
            for name in ("yolo11s", "yolo11m", "yolo12n", "yolo26n", "yolov8n-ghost")
        ),
        *(
            Workload(f"{name}-{size}", "zoo", ROOT / "runs" / "zoo" / f"{name}.safetensors", *work)
            for name in ("bcgs-yolov7-tiny", "drspd-yolov7", "yolo-wdd")
            for size, work in (("128", (128, _NEU / "images" / "val", _NEU)), ("640-wide", (640, _GC10 / "images")))
        ),
    )
}
