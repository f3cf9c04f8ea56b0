"""Writes an untrained YOLOv5-seg, as a checkpoint and as ONNX, and what its own code finds in strip0.png.

Arguments: SOURCE FOLDER
"""

import importlib
import os
import sys

import cv2
import numpy as np
import torch

from tests.converters.importers.classic_source import put_on_path
from tests.converters.support import enliven

source, folder = sys.argv[1:]
put_on_path(source)
os.chdir(folder)
yolo, general, masks = map(importlib.import_module, ("models.yolo", "utils.general", "utils.segment.general"))

torch.manual_seed(0)
model = enliven(yolo.SegmentationModel(f"{source}/models/segment/yolov5n-seg.yaml", nc=9))
for conv in model.model[-1].m:
    conv.weight.data = 8 * (conv.weight.data - conv.weight.data.mean(1, keepdim=True))
    conv.bias.data[:] = torch.tensor([0] * 4 + [-3] + [2] * 9 + [0] * 32).repeat(3)
torch.save({"model": model.half()}, "best.pt")
image = torch.from_numpy(cv2.imread("strip0.png")).permute(2, 0, 1)[None] / 255
with torch.no_grad():
    rows, prototypes = model.float()(image)[:2]
    (kept,) = general.non_max_suppression(rows, nm=32, max_det=1000)
    own = masks.process_mask(prototypes[0], kept[:, 6:], kept[:, :4], image.shape[2:], upsample=True)
    np.savez("own", boxes=kept[:, :6], masks=own)
    model.model[-1].export = True
    torch.onnx.export(model, image, "best.onnx", dynamo=False)
