"""The settings of a training run."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from edgesdk.datasets import Sample
from edgesdk.errors import OptionError
from edgesdk.zoo.box_losses import BOX_LOSSES
from edgesdk.zoo.network import STRIDES

MIN_IMGSZ, USUAL_IMGSZ = 64, 640
USUAL_EPOCHS, FEWEST_STEPS = 100, 2000
# The side, in pixels of the input, that nine boxes in ten should have.
_VISIBLE_SIDE = 6


@dataclass(frozen=True)
class TrainingOptions:
    imgsz: int | None = None
    """The long side of the network's input. Default: 640, or that of the largest image where it is smaller.
    With `weights`: the least at which the set's small boxes can be seen."""
    width: float | None = None
    depth: float | None = None
    """Default for both: 1, or that of `weights`."""
    epochs: int | None = None
    """Default: 100, or more for a small set."""
    minutes: float | None = None
    """A time budget for the detector. Where it is the tighter limit, the whole schedule is fitted into it."""
    batch: int = 16
    learning_rate: float = 0.01
    box_loss: str | None = None
    """Default: the design's own."""
    mosaic: float = 0.5
    """The share of pictures that are mosaics, until the last fifth of the run."""
    classifier_epochs: int = 40
    seed: int = 0
    device: str = "auto"
    weights: str | os.PathLike[str] | None = None
    """A zoo checkpoint of the same design to start from. It may have other classes."""

    def __post_init__(self) -> None:
        for name in ("width", "depth", "epochs", "minutes", "batch", "learning_rate", "classifier_epochs"):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise OptionError(f"{name} must be above 0, not {value}.")
        if self.imgsz is not None and (self.imgsz % STRIDES[-1] or self.imgsz < MIN_IMGSZ):
            raise OptionError(f"imgsz must be a multiple of {STRIDES[-1]} from {MIN_IMGSZ} up, not {self.imgsz}.")
        if not 0 <= self.mosaic <= 1:
            raise OptionError(f"mosaic is a share from 0 to 1, not {self.mosaic}.")
        if self.seed < 0:
            raise OptionError(f"seed must be 0 or more, not {self.seed}.")
        if self.box_loss not in (None, *BOX_LOSSES):
            raise OptionError(f"There is no box loss {self.box_loss!r}. Choose one of: {', '.join(BOX_LOSSES)}.")


def default_imgsz(samples: Sequence[Sample]) -> int:
    """Enlarging small images costs time and shows nothing new."""
    longest = max(max(sample.size) for sample in samples)
    return min(max(math.ceil(longest / STRIDES[-1]) * STRIDES[-1], MIN_IMGSZ), USUAL_IMGSZ)


def fine_tuning_imgsz(samples: Sequence[Sample], earlier: int) -> int:
    """No larger than the boxes need, since time grows with its square, and no smaller than in the earlier training."""
    boxes = np.concatenate([sample.boxes[~sample.crowd] / max(sample.size) for sample in samples])
    needed = _VISIBLE_SIDE / np.percentile(np.sqrt(np.prod(boxes[:, 2:] - boxes[:, :2], axis=1)), 10)
    return min(max(math.ceil(needed / STRIDES[-1]) * STRIDES[-1], earlier), default_imgsz(samples))


def default_epochs(images: int, batch: int) -> int:
    """A network needs a number of steps to learn, however few images there are."""
    return max(USUAL_EPOCHS, math.ceil(FEWEST_STEPS / math.ceil(images / batch)))


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    present = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]
    present += [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if name not in present:
        raise OptionError(f"torch has no device {name!r} here. Choose one of: auto, {', '.join(present)}.")
    return torch.device(name)


def compute_dtype(device: torch.device) -> torch.dtype:
    """BF16 where the hardware has it. Emulated, it is several times slower than FP32."""
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32
