"""A zoo network's scores on a labelled set, with torch in place of a bundle."""

import dataclasses

import numpy as np
import torch

from edgesdk.bundle.manifest import Geometry
from edgesdk.datasets import LabelledSet, Sample
from edgesdk.detections import Detections
from edgesdk.evaluation import Evaluation, evaluate
from edgesdk.evaluation.scores import MAP_CONF
from edgesdk.heads.base import Head
from edgesdk.heads.rules import Rules, override_rules
from edgesdk.images.frame import as_frame
from edgesdk.inference.letterbox import letterbox
from edgesdk.inference.nms import to_detections
from edgesdk.zoo.network import Yolo
from edgesdk.zoo.second_stage import crop_tensor


def score_network(network: Yolo, geometry: Geometry, labelled: LabelledSet) -> Evaluation:
    """`network` is in eval mode, and has the set's classes. It uses its design's own NMS."""
    labelled = labelled.in_order_of((network.second_stage or network).names)
    rules = override_rules(Rules(), **network.detection_rules)
    results = [_predict(network, geometry, rules, sample) for sample in labelled.samples]
    return evaluate(results, labelled, conf=rules.conf)


@torch.no_grad()
def _predict(network: Yolo, geometry: Geometry, rules: Rules, sample: Sample) -> Detections:
    frame, device = as_frame(sample.image), network.head.anchors.device
    sample.note_size(frame.size)
    pixels = np.empty((1, 3, geometry.height, geometry.width), np.uint8)
    placement = letterbox(frame, geometry, pixels[0])
    rows = network(torch.from_numpy(pixels).to(device) / 255)[0].cpu()
    centre, size, objectness, classes = rows.tensor_split([2, 4, 5], 1)
    score, class_id = (objectness * classes).max(1, keepdim=True)
    candidates = torch.cat([centre - size / 2, centre + size / 2, score, class_id], 1)[score[:, 0] > MAP_CONF]
    names, thresholds = np.array(network.names), np.full(len(network.names), MAP_CONF, np.float32)
    found = to_detections(candidates.numpy(), Head(len(names)), placement, names, rules, thresholds)
    if network.second_stage is None or not len(found):
        return found
    crops = crop_tensor(frame, found.xyxy, network.second_stage).to(device, memory_format=torch.channels_last)
    named = torch.cat([network.second_stage(batch).argmax(1) for batch in crops.split(8)]).cpu().numpy()
    return dataclasses.replace(found, class_id=named, class_name=np.array(network.second_stage.names)[named])
