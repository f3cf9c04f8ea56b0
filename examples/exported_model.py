"""Inspects part.png with an exported model and no edgesdk, for a centred letterbox and greedy NMS by class.

edgesdk export steel.edge --to onnx -o steel.onnx
python examples/exported_model.py
"""

import json

import cv2
import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession("steel.onnx")
metadata = session.get_modelmeta().custom_metadata_map
keys = ("names", "width", "height", "imgsz", "pad_value", "thresholds", "iou")
names, width, height, imgsz, pad, thresholds, iou = (json.loads(metadata[key]) for key in keys)

frame = cv2.imread("part.png")
rows, columns = frame.shape[:2]
scale = min(imgsz / max(rows, columns), width / columns, height / rows)
w, h = round(columns * scale), round(rows * scale)
left, top = (width - w) // 2, (height - h) // 2
canvas = np.full((height, width, 3), pad, np.uint8)
canvas[top : top + h, left : left + w] = cv2.resize(frame, (w, h))

(boxes,), (scores,) = session.run(["boxes", "scores"], {"pixels": canvas[..., ::-1].transpose(2, 0, 1)[None]})
if not (np.isfinite(boxes).all() and np.isfinite(scores).all()):
    raise RuntimeError("This part was not inspected.")

scores = scores * (scores > thresholds)
best, labels = scores.max(axis=1), scores.argmax(axis=1)
for i in cv2.dnn.NMSBoxesBatched(np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]), best, labels, 0, iou):
    print(names[labels[i]], best[i], *np.clip((boxes[i] - [left, top] * 2) / scale, 0, [columns, rows] * 2))
