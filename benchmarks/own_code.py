"""YOLOX and DEIM as their own projects run the published ONNX files: their preprocessing around a plain runtime."""

from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

Network = Callable[..., Sequence[NDArray[Any]]]
"""It takes a graph's inputs, and gives its outputs."""
Predict = Callable[[NDArray[np.uint8], float], NDArray[Any]]


def yolox(network: Network, size: int) -> Predict:
    """The grid is made once and only candidates are decoded, which is quicker than the project's own demo."""
    cells = np.array([(x, y, stride) for stride in (8, 16, 32) for y, x in np.ndindex(size // stride, size // stride)])

    def predict(frame: NDArray[np.uint8], conf: float) -> NDArray[Any]:
        scale = size / max(frame.shape[:2])
        resized = cv2.resize(frame, (int(frame.shape[1] * scale), int(frame.shape[0] * scale)))
        padded = np.full((size, size, 3), 114, np.uint8)
        padded[: resized.shape[0], : resized.shape[1]] = resized
        output = network(np.ascontiguousarray(padded.transpose(2, 0, 1)[None], np.float32))[0][0]
        rows, own = (each[output[:, 4] > conf] for each in (output, cells))
        scores, extent = rows[:, 5:] * rows[:, 4:5], np.exp(rows[:, 2:4]) * own[:, 2:] / scale
        corner = (rows[:, :2] + own[:, :2]) * own[:, 2:] / scale - extent / 2
        best, labels = scores.max(axis=1), scores.argmax(axis=1)
        kept = cv2.dnn.NMSBoxesBatched(np.hstack([corner, extent]), best, labels, conf, 0.45)
        corners = np.hstack([corner, corner + extent]).clip(0, frame.shape[1::-1] * 2)
        return np.column_stack([corners, best, labels])[np.asarray(kept, int)]

    return predict


def deim(network: Network, size: int) -> Predict:
    def predict(frame: NDArray[np.uint8], conf: float) -> NDArray[Any]:
        picture = Image.fromarray(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))
        pixels = np.asarray(picture.resize((size, size), Image.Resampling.BILINEAR))
        tensor = np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)
        tensor /= 255
        labels, boxes, scores = (output[0] for output in network(tensor, np.array([picture.size])))
        return np.column_stack([boxes.clip(0, picture.size * 2), scores, labels])[scores > conf]

    return predict
