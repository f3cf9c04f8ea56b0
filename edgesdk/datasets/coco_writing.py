"""Writing a labelled set as a COCO file, with what COCO has no place for under keys of our own."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgesdk.datasets.samples import Label, LabelledSet, Sample
from edgesdk.shapes.masks import MaskCrop
from edgesdk.shapes.run_lengths import to_run_lengths


def write_coco(path: Path, labelled: LabelledSet, file_names: Sequence[str]) -> None:
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for number, (sample, file_name) in enumerate(zip(labelled.samples, file_names, strict=True), 1):
        width, height = sample.size
        images.append(
            {"id": number, "file_name": file_name, "width": width, "height": height, "marked_bad": sample.marked_bad}
        )
        for label, box in zip(sample.labels, sample.boxes.tolist(), strict=True):
            annotations.append({"id": len(annotations) + 1, "image_id": number, **_annotation(sample, label, box)})
    document = {
        "info": {},
        "edgesdk": {"has_classes": labelled.has_classes, "named_by_folders": labelled.named_by_folders},
        "categories": [{"id": number, "name": name} for number, name in enumerate(labelled.names, 1)],
        "images": images,
        "annotations": annotations,
    }
    path.write_text(json.dumps(document), encoding="utf-8")


def _annotation(sample: Sample, label: Label, box: list[float]) -> dict[str, Any]:
    left, top, right, bottom = box
    segmentation: object
    if isinstance(label.outline, MaskCrop):
        counts = to_run_lengths(label.outline.cut_to((0, 0, *sample.size)), sample.size)
        segmentation = {"size": sample.size[::-1], "counts": counts}
    else:
        segmentation = [np.ravel(polygon).tolist() for polygon in sample.polygons(label)]
    return {
        "category_id": label.class_id + 1,
        "bbox": [left, top, right - left, bottom - top],
        "area": sample.mask(label).area if label.outline else (right - left) * (bottom - top),
        "iscrowd": int(label.crowd),
        "segmentation": segmentation,
    }
