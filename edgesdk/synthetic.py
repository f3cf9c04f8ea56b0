"""Seeded, synthetic frames of steel strip with labelled defects, for tests, examples and the demo.

They look like rolled steel from a distance. A score on them says nothing about real parts.
"""

import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from edgesdk.errors import OptionError
from edgesdk.images import write_image
from edgesdk.limits import MAX_FRAME_PIXELS, MAX_FRAME_SIDE
from edgesdk.system.arrays import Floats, Size, Window
from edgesdk.system.files import write_atomically

NAMES = ("scratch", "pit", "inclusion")
REFERENCE_SIDE = 640
FINEST_SCALE = 4.0
"""Larger defects are painted at this scale and enlarged, which bounds time and memory."""
PLACEMENT_TRIES = 50


class SyntheticFrame(NamedTuple):
    image: NDArray[np.uint8]
    """Grey, (height, width)."""
    boxes: NDArray[np.float32]
    """(N, 4) corners in pixels."""
    class_ids: NDArray[np.int64]
    """Indices into `NAMES`."""


def steel_strip(
    width: int = 640, height: int = 320, *, seed: int = 0, defects: int | None = None, scale: float | None = None
) -> SyntheticFrame:
    """One frame. The same arguments give the same frame.

    `defects` defaults to between 1 and 6. Defects never touch, so a frame with too little room gets fewer.
    `scale` magnifies them. By default they grow with the frame, as if a finer camera saw the same strip; at 1.0 a
    pit is 12 to 30 pixels wide.
    """
    if not (0 < min(width, height) <= max(width, height) <= MAX_FRAME_SIDE and width * height <= MAX_FRAME_PIXELS):
        raise OptionError(f"Cannot make a frame of {width}x{height}: give sides from 1 to {MAX_FRAME_SIDE:,}.")
    scale = max(width, height) / REFERENCE_SIDE if scale is None else scale
    if seed < 0 or (defects or 0) < 0 or not 0 < scale < math.inf:
        raise OptionError(f"seed and defects must be 0 or more, and scale above 0; got {seed}, {defects} and {scale}.")
    rng = np.random.default_rng(seed)
    surface = _surface(width, height, scale, rng)
    boxes: list[Window] = []
    class_ids = []
    for class_id in rng.integers(len(NAMES), size=rng.integers(1, 7) if defects is None else defects):
        mark = _trimmed(_PAINTERS[class_id](min(scale, FINEST_SCALE), rng))
        mark_height, mark_width = (round(side * max(scale / FINEST_SCALE, 1)) for side in mark.shape)
        if box := _free_place((mark_width, mark_height), (width, height), boxes, 6 * scale, rng):
            left, top, right, bottom = box
            surface[top:bottom, left:right] += np.asarray(cv2.resize(mark, (mark_width, mark_height)), np.float32)
            boxes.append(box)
            class_ids.append(class_id)
    image = surface.round().clip(0, 255).astype(np.uint8)
    return SyntheticFrame(image, np.array(boxes, np.float32).reshape(-1, 4), np.array(class_ids, np.int64))


def write_yolo_set(
    folder: str | os.PathLike[str],
    *,
    train: int = 64,
    val: int = 16,
    width: int = 640,
    height: int = 320,
    seed: int = 0,
    scale: float | None = None,
) -> Path:
    """Write a labelled set in which every tenth frame is clean. Returns its `data.yaml`."""
    root = Path(folder)
    splits = {split: count for split, count in {"train": train, "val": val}.items() if count > 0}
    for split, count in splits.items():
        seeds = np.random.default_rng([seed, split == "val"]).integers(2**62, size=count)
        for index, frame_seed in enumerate(seeds.tolist()):
            frame = steel_strip(width, height, seed=frame_seed, defects=0 if index % 10 == 9 else None, scale=scale)
            low, high = np.hsplit(frame.boxes.astype(float) / (width, height, width, height), 2)
            rows = np.column_stack([frame.class_ids, (low + high) / 2, high - low])
            text = "".join("{:.0f} {:.6f} {:.6f} {:.6f} {:.6f}\n".format(*row) for row in rows)
            write_image(root / "images" / split / f"{index:05d}.png", frame.image)
            write_atomically(root / "labels" / split / f"{index:05d}.txt", text.encode())
    lines = [*(f"{split}: images/{split}\n" for split in splits), f"names: {json.dumps(NAMES)}\n"]
    write_atomically(root / "data.yaml", "".join(lines).encode())
    return root / "data.yaml"


def _smooth_noise(size: tuple[int, int], grain: tuple[float, float], rng: np.random.Generator) -> Floats:
    """Noise of about unit strength on a (width, height), whose blobs are `grain` pixels wide and high."""
    columns, rows = (math.ceil(side / max(step, 1)) + 1 for side, step in zip(size, grain, strict=True))
    coarse = rng.standard_normal((rows, columns), np.float32)
    return np.asarray(cv2.resize(coarse, size, interpolation=cv2.INTER_CUBIC), np.float32)


def _surface(width: int, height: int, scale: float, rng: np.random.Generator) -> Floats:
    """Uneven light, streaks along the rolling direction, mottling, and sensor noise."""
    surface = np.full((height, width), rng.uniform(95, 160), np.float32)
    for grain, strength in (((300, 200), 9), ((160, 2.5), 4), ((9, 5), 2.5), ((0, 0), 3)):
        noise = _smooth_noise((width, height), (grain[0] * scale, grain[1] * scale), rng)
        surface += np.float32(strength * rng.uniform(0.5, 1.2)) * noise
    return surface


def _turned_axes(radius: float, angle: float) -> tuple[Floats, Floats]:
    """For each pixel of a square around the origin, its distance along a direction and across it."""
    steps = np.arange(-math.ceil(radius), math.ceil(radius) + 1, dtype=np.float32)
    x, y = steps[None, :], steps[:, None]
    return x * math.cos(angle) + y * math.sin(angle), y * math.cos(angle) - x * math.sin(angle)


def _scratch(scale: float, rng: np.random.Generator) -> Floats:
    """A thin, bright, slightly bent line."""
    reach, half_width = rng.uniform(25, 80) * scale, max(rng.uniform(1.2, 2.2) * scale, 0.6)
    along, across = _turned_axes(1.1 * reach, rng.choice([-1, 1]) * rng.uniform(0.2, math.pi / 2 - 0.2))
    bend = rng.uniform(-0.1, 0.1) * along**2 / reach
    profile = np.exp(-(((across - bend) / half_width) ** 2)) * (8 * (1 - abs(along) / reach)).clip(0, 1)
    return np.asarray(rng.uniform(45, 90) * profile, np.float32)


def _pit(scale: float, rng: np.random.Generator) -> Floats:
    """A dark, round hollow, whose rim catches the light on one side."""
    radius = rng.uniform(5, 12) * scale
    along, across = _turned_axes(1.6 * radius, rng.uniform(0, 2 * math.pi))
    distance = np.hypot(along, across * rng.uniform(1, 1.25)) / radius
    rim = np.exp(-(((distance - 1) / 0.2) ** 2)) * (along / radius).clip(0, 1)
    return np.asarray(rng.uniform(50, 85) * (0.7 * rim - (3 * (1.1 - distance)).clip(0, 1)), np.float32)


def _inclusion(scale: float, rng: np.random.Generator) -> Floats:
    """A dark, ragged patch, drawn out along the rolling direction."""
    reach, half_width = rng.uniform(18, 50) * scale, rng.uniform(5, 11) * scale
    along, across = _turned_axes(1.3 * reach, rng.uniform(-0.15, 0.15))
    ragged = _smooth_noise((len(along), len(along)), (7 * scale, 3 * scale), rng).clip(-1.5, 1.5)
    body = (3 * (1 - np.hypot(along / reach, across / half_width) + 0.15 * ragged)).clip(0, 1)
    return np.asarray(-rng.uniform(30, 60) * body * (1 + 0.2 * ragged), np.float32)


_PAINTERS: tuple[Callable[[float, np.random.Generator], Floats], ...] = (_scratch, _pit, _inclusion)


def _trimmed(mark: Floats) -> Floats:
    """Cut to what can be seen, so that the mark's edges are its box."""
    rows, columns = np.nonzero(abs(mark) >= 0.1 * abs(mark).max())
    return mark[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]


def _free_place(mark: Size, size: Size, taken: list[Window], gap: float, rng: np.random.Generator) -> Window | None:
    width, height = mark
    if width > size[0] or height > size[1]:
        return None
    for _ in range(PLACEMENT_TRIES):
        x, y = int(rng.integers(size[0] - width + 1)), int(rng.integers(size[1] - height + 1))
        gaps = (max(left - x - width, x - right, top - y - height, y - bottom) for left, top, right, bottom in taken)
        if all(each >= gap for each in gaps):
            return x, y, x + width, y + height
    return None
