"""From a map to detections. Its regions cannot overlap, so there is no NMS."""

import numpy as np
from numpy.typing import ArrayLike

from edgesdk.bundle.manifest import Manifest
from edgesdk.detections import Detections
from edgesdk.inference.scale import seen_like
from edgesdk.shapes.heat import Heat
from edgesdk.shapes.masks import as_column
from edgesdk.system.arrays import Floats, Size


def regions_of(heat: Heat, frame: Size, names: ArrayLike, thresholds: Floats, most: int) -> Detections:
    regions, truncated = heat.regions(thresholds, most)
    class_id = np.array([region.class_id for region in regions], np.int64)
    return Detections(
        xyxy=np.array([region.mask.window for region in regions], np.float32).reshape(-1, 4),
        confidence=np.array([region.score for region in regions], np.float32),
        class_id=class_id,
        class_name=np.take(names, class_id),
        frame_size=frame,
        truncated=truncated,
        mask_crops=as_column([region.mask for region in regions]),
        heat=(heat,),
    )


def needs_whole_frame(manifest: Manifest, frame: Size, region: Size) -> bool:
    """To a model that learnt whole good frames, a part of one looks wrong. So its map is cut, and not the frame."""
    return manifest.is_anomaly_model and seen_like(frame, region, manifest.data_sizes) == frame != region
