"""Drawing a labelled box."""

import colorsys

import cv2
import numpy as np
from numpy.typing import NDArray

_FONT = cv2.FONT_HERSHEY_SIMPLEX
# Steps of the golden ratio keep the hues of any number of classes apart.
_HUE_STEP = 0.618034


def draw_box(picture: NDArray[np.uint8], xyxy: tuple[float, ...], label: str, class_id: int) -> None:
    height, width = picture.shape[:2]
    line = max(round((height + width) / 900), 1)
    font_scale = 0.2 + 0.2 * line
    red, green, blue = colorsys.hsv_to_rgb((0.12 + class_id * _HUE_STEP) % 1, 0.65, 255)
    x1, y1, x2, y2 = (round(value) for value in xyxy)
    cv2.rectangle(picture, (x1, y1), (x2, y2), (blue, green, red), line)

    (text_width, text_height), descent = cv2.getTextSize(label, _FONT, font_scale, 1)
    tag_height = text_height + descent + 2
    left = max(min(x1, width - text_width - 2), 0)
    top = y1 - tag_height if y1 >= tag_height else y1
    cv2.rectangle(picture, (left, top), (left + text_width + 2, top + tag_height), (blue, green, red), cv2.FILLED)
    cv2.putText(picture, label, (left + 1, top + text_height + 1), _FONT, font_scale, (0, 0, 0), 1, cv2.LINE_AA)
