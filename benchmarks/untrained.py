"""Checkpoints of architectures that have no trained one here. They serve for timing only."""

import cv2
import numpy as np
import torch

from benchmarks.workloads import Workload
from edgesdk.datasets import load_labelled_set
from edgesdk.images import list_images

# As many cells pass the threshold as in a frame with a few defects.
_CANDIDATES = 30
_THRESHOLD_LOGIT = -1.1


def write_untrained(workload: Workload) -> None:
    from ultralytics.nn.tasks import DetectionModel

    assert workload.labelled is not None
    names = load_labelled_set(workload.labelled).names
    torch.manual_seed(0)
    model = DetectionModel(f"{workload.architecture}.yaml", nc=len(names), verbose=False)
    frames = np.stack([cv2.imread(str(file)) for file in list_images(workload.frames)[::50]])
    batch = torch.from_numpy(frames).permute(0, 3, 1, 2) / 255
    # As initialised, a deep network gives the same value in every cell. This fits batch norm to real frames.
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum, layer.weight.data[:], layer.bias.data[:] = 1, 0.3, 1

    def shift_to_threshold(layer: torch.nn.Conv2d, _inputs: object, logits: torch.Tensor) -> None:
        assert layer.bias is not None
        layer.bias += _THRESHOLD_LOGIT - logits.amax(1).flatten().topk(_CANDIDATES // 3 * len(batch)).values[-1]

    head = model.model[-1]
    scores = [branch[-1] for branch in (*head.cv3, *getattr(head, "one2one_cv3", ()))]
    hooks = [layer.register_forward_hook(shift_to_threshold) for layer in scores]
    with torch.no_grad():
        for layer in scores:
            layer.weight *= 8
        model.train()(batch)
    for hook in hooks:
        hook.remove()
    model.names = dict(enumerate(names))
    torch.save({"model": model.eval().half(), "train_args": {"imgsz": workload.imgsz}}, workload.checkpoint)
