"""A result as a LabelMe file. It names its classes, so files from before and after a change of model form one set."""

from typing import Any

import numpy as np

from edgesdk.detections import Detections


def labelme_document(found: Detections) -> dict[str, Any]:
    """It lacks `imagePath`. The parts of one mask share a group."""
    has_outlines = found.outlines.kind != "boxes"
    shapes = []
    for number, (box, polygons) in enumerate(zip(found, found.outlines.polygons(), strict=True)):
        # A tool cannot show the outline of a mask that is one pixel thin, and a reader would skip it.
        parts = [each for each in polygons if has_outlines and len(each) >= 3 and np.ptp(each, axis=0).all()]
        shapes += [
            {
                "label": box.class_name,
                "points": np.round(np.asarray(points, float), 2).tolist(),
                "shape_type": "polygon" if parts else "rectangle",
                "group_id": number if len(parts) > 1 else None,
                "flags": {},
                "description": f"model-labelled, score {box.confidence:.2f}",
            }
            for points in parts or [np.reshape(box.xyxy, (2, 2))]
        ]
    width, height = found.frame_size
    image = {"imageData": None, "imageWidth": width, "imageHeight": height}
    return {"version": "5.0.0", "flags": {"truncated": found.truncated}, "shapes": shapes, **image}
