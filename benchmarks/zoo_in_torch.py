"""A zoo network's scores on a labelled set, with torch in place of the bundle's graphs and box decoding."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from edgesdk.bundle.manifest import Manifest
from edgesdk.datasets import LabelledSet
from edgesdk.detections import Detections
from edgesdk.evaluation import Evaluation, evaluate
from edgesdk.evaluation.scores import MAP_CONF
from edgesdk.images.frame import as_frame
from edgesdk.inference.letterbox import letterbox
from edgesdk.inference.nms import to_detections
from edgesdk.zoo.network import Yolo
from edgesdk.zoo.second_stage import crop_tensor


@torch.no_grad()
def predict_in_torch(network: Yolo, manifest: Manifest, image: Path) -> Detections:
    frame, geometry = as_frame(image), manifest.geometry
    pixels = np.empty((1, 3, geometry.height, geometry.width), np.uint8)
    placement = letterbox(frame, geometry, pixels[0])
    centre, size, objectness, classes = network(torch.from_numpy(pixels) / 255)[0].tensor_split([2, 4, 5], 1)
    score, class_id = (objectness * classes).max(1, keepdim=True)
    candidates = torch.cat([centre - size / 2, centre + size / 2, score, class_id], 1)[score[:, 0] > MAP_CONF]
    thresholds = np.full(len(network.names), MAP_CONF, np.float32)
    found = to_detections(
        candidates.numpy(), manifest.head, placement, np.array(network.names), manifest.rules, thresholds
    )
    if network.second_stage is None or not len(found):
        return found
    crops = crop_tensor(frame, found.xyxy, network.second_stage).contiguous(memory_format=torch.channels_last)
    named = torch.cat([network.second_stage(batch).argmax(1) for batch in crops.split(8)]).numpy()
    return replace(found, class_id=named, class_name=np.array(network.second_stage.names)[named])


def score_in_torch(network: Yolo, manifest: Manifest, labelled: LabelledSet) -> Evaluation:
    """`manifest` gives the input's size and the NMS rules."""
    labelled = labelled.in_order_of((network.second_stage or network).names)
    return evaluate([predict_in_torch(network, manifest, sample.image) for sample in labelled.samples], labelled)
