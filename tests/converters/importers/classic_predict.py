"""Prints what a YOLOv5 or YOLOv7 source folder finds with its own loader, letterbox, NMS and defaults.

Usage: classic_predict.py SOURCE CHECKPOINT IMGSZ IMAGE...
"""

import importlib
import json
import os
import sys

import cv2
import torch
from classic_source import put_on_path

source, checkpoint, imgsz, *images = sys.argv[1:]
put_on_path(source)

general = importlib.import_module("utils.general")
is_v5 = hasattr(general, "scale_boxes")
letterbox = importlib.import_module("utils.augmentations" if is_v5 else "utils.datasets").letterbox
to_frame = general.scale_boxes if is_v5 else general.scale_coords
loader = importlib.import_module("models.experimental")
os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"
loader.attempt_download = str  # it would ask a model hub even about a local file
model = loader.attempt_load(checkpoint)

results = []
for image in map(cv2.imread, images):
    padded = letterbox(image, int(imgsz), stride=int(model.stride.max()))[0]
    tensor = torch.from_numpy(padded[..., ::-1].copy()).permute(2, 0, 1)[None] / 255
    with torch.no_grad():
        rows = general.non_max_suppression(model(tensor)[0])[0]
    to_frame(tensor.shape[2:], rows[:, :4], image.shape)
    results.append(rows.tolist())
print(json.dumps(results))
