"""`train patchcore`: from a folder of good frames to a checkpoint with its threshold."""

import contextlib
import dataclasses
import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from edgesdk.bundle.findings import some_of
from edgesdk.bundle.manifest import REPEATED
from edgesdk.evaluation.bounds import upper_bound
from edgesdk.images.frame import as_frame
from edgesdk.inference.letterbox import write_frame
from edgesdk.options import BitDepth, checked
from edgesdk.system.arrays import Floats, Size
from edgesdk.system.concurrency import ordered_map
from edgesdk.system.progress import logged_progress
from edgesdk.zoo.checkpoint import checked_destination, save_checkpoint
from edgesdk.zoo.patchcore.bank import Bank
from edgesdk.zoo.patchcore.good_frames import check_one_product, good_frames
from edgesdk.zoo.patchcore.network import (
    FEATURES,
    PatchCore,
    PatchCoreConfig,
    pretrained_backbone,
    smoothed,
    squared_distances,
)

logger = logging.getLogger(__name__)

_SHORT_SIDE, _LONG_SIDE, _STEP = 256, 1024, 32
_PROJECTION_FRAMES = 32
_FALSE_REJECTS = 0.02
_LEAST_HELD, _MOST_HELD, _HELD_RUNS = 10, 500, 4
# A frame looks wrong if its log score is this many typical deviations above the median.
_ODD, _LEAST_DEVIATION = 5, 0.03
# So that rounding on another back end does not reject the frame that set the threshold.
_HEADROOM = 1.01
_MOST_THREADS = 8


@dataclasses.dataclass(frozen=True)
class PatchCoreReport:
    checkpoint: Path
    size: Size
    """Of the network's input."""
    images: int
    held_back: int
    """Of those, how many it did not learn from. They set the threshold."""
    false_rejects: float
    """The share of new good parts that the threshold is expected to reject, if they are like these."""
    false_rejects_bound: float
    """With 95% confidence, it is no more than this."""
    suspects: dict[str, float]
    """The frames that look wrong, worst first, with their scores."""
    seconds: float


def train_patchcore(
    data: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    backbone: str | os.PathLike[str] = "resnet18.a1_in1k",
    imgsz: int | None = None,
    bank_size: int = 1024,
    bit_depth: int | None = None,
    mixed: bool = False,
    seed: int = 0,
) -> PatchCoreReport:
    """Learn from frames of good parts. `mixed` accepts frames of several sizes or products."""
    start, output = time.monotonic(), checked_destination(Path(output))
    imgsz = checked("imgsz", imgsz, Annotated[int, msgspec.Meta(ge=64, le=4096)] | None)
    bank_size = checked("bank_size", bank_size, Annotated[int, msgspec.Meta(ge=16, le=8192)])
    frames, frame_size = good_frames(Path(data), checked("bit_depth", bit_depth, BitDepth | None), mixed)
    learnt, held = _held_back(list(frames.values()))
    logger.info("Loading the backbone %s.", backbone)
    pretrained = pretrained_backbone(str(backbone))
    architecture, mean, std = (pretrained.pretrained_cfg[name] for name in ("architecture", "mean", "std"))
    config = PatchCoreConfig(architecture, mean, std, _input_size(frame_size, imgsz), bank_size, tuple(sorted(frames)))
    network = config.build().eval()
    network.backbone.load_state_dict(pretrained.state_dict(), strict=False)  # it has no layers past stride 16
    network.requires_grad_(False).to(memory_format=torch.channels_last)
    files, bank = [*learnt, *held], Bank(bank_size, FEATURES, len(learnt), seed)

    def described(number: int) -> Tensor:
        return network.describe(_picture(files[number], config, bit_depth))

    def scored(number: int) -> tuple[float, list[float]]:
        cells, others = described(number), network.bank[owners != number]  # no frame vouches for itself
        return float(squared_distances(cells, others).max()), cells.mean((0, 2, 3)).tolist()

    with _frames_side_by_side() as each:
        some = learnt[:: max(len(learnt) // _PROJECTION_FRAMES, 1)]
        levels = each("Choosing features", lambda file: network.levels(_picture(file, config, bit_depth)), some)
        _fit_projections(network, levels)
        for number, cells in enumerate(each("Learning", described, range(len(learnt)))):
            bank.add(cells[0].flatten(1).T, number)
        network.bank, owners = bank.finish()
        peaks, looks = zip(*each("Scoring the good frames", scored, range(len(files))), strict=True)
    if not mixed:
        check_one_product(files, np.array(looks, np.float32))
    scores = np.array(peaks, np.float32).clip(1e-6)
    look_wrong = _look_wrong(scores)
    threshold, rejected = _threshold(scores[len(learnt) :], int(look_wrong[len(learnt) :].sum()))
    network.threshold.fill_(threshold)
    suspects = _suspects(files, scores / (scores + np.float32(threshold)), look_wrong)
    save_checkpoint(output, network, msgspec.structs.replace(config, bank_size=len(network.bank)))
    rates = (rejected + 1) / (len(held) + 1), upper_bound(rejected, len(held))
    return PatchCoreReport(output, config.size, len(frames), len(held), *rates, suspects, time.monotonic() - start)


@contextlib.contextmanager
def _frames_side_by_side() -> Iterator[Callable[[str, Callable[[Any], Any], Sequence[Any]], Iterator[Any]]]:
    """One thread for each frame. Threads that share a frame wait for each other, and for long on a busy machine."""
    threads = torch.get_num_threads()

    def each(job: str, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        step = logged_progress(job, len(items))
        for result in ordered_map(function, items, min(threads, _MOST_THREADS)):
            yield result
            step()

    torch.set_num_threads(1)
    try:
        yield each
    finally:
        torch.set_num_threads(threads)


def _held_back(files: list[Path]) -> tuple[list[Path], list[Path]]:
    """Neighbouring frames are often alike, so it holds back runs of them."""
    count = min(max(len(files) // 4, _LEAST_HELD), _MOST_HELD)
    parts = zip(np.array_split(range(len(files)), _HELD_RUNS), np.array_split(range(count), _HELD_RUNS), strict=True)
    held = {int(place) for part, share in parts for place in part[-len(share) :]}
    return [file for at, file in enumerate(files) if at not in held], [files[at] for at in sorted(held)]


def _input_size(frame: Size, imgsz: int | None) -> Size:
    scale = imgsz / max(frame) if imgsz else min(_SHORT_SIDE / min(frame), _LONG_SIDE / max(frame))
    width, height = (max(round(side * scale / _STEP), 1) * _STEP for side in frame)
    return width, height


def _picture(file: Path, config: PatchCoreConfig, bit_depth: int | None) -> Tensor:
    """As the device will prepare it."""
    pixels = np.empty((3, *config.size[::-1]), np.uint8)
    write_frame(as_frame(file, bit_depth=bit_depth), pixels, (0, 0, *config.size), REPEATED, antialias=True)
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in (config.mean, config.std))
    return ((torch.from_numpy(pixels) / 255 - mean) / std)[None].contiguous(memory_format=torch.channels_last)


def _fit_projections(network: PatchCore, levels: Iterator[list[Tensor]]) -> None:
    """The main directions in which good cells vary, each scaled half of the way to equal variance."""
    count, channels = 0, sum(network.channels)
    sums, products = torch.zeros(channels).double(), torch.zeros(channels, channels).double()
    for of_frame in levels:
        fine, coarse = map(smoothed, of_frame)
        cells = torch.cat([fine, functional.interpolate(coarse, scale_factor=2)], 1)[0].flatten(1)
        count, sums, products = count + cells.shape[1], sums + cells.sum(1), products + cells @ cells.T
    mean = sums / count
    variances, directions = torch.linalg.eigh(products / count - mean.outer(mean))
    weights = (directions / (variances.clamp(0) + 0.01 * variances.mean()) ** 0.25).T[-FEATURES:]
    weights = functional.pad(weights, (0, 0, 0, FEATURES - len(weights)))
    network.centre.copy_((weights @ mean).view(-1, 1, 1))
    for projection, part in zip(network.projections, weights.split(network.channels, 1), strict=True):
        projection.get_parameter("weight").copy_(part[..., None, None])


def _look_wrong(scores: Floats) -> NDArray[np.bool_]:
    offsets = np.log(scores / np.median(scores))
    return np.asarray(offsets > _ODD * max(1.48 * float(np.median(np.abs(offsets))), _LEAST_DEVIATION))


def _threshold(held: Floats, look_wrong: int) -> tuple[float, int]:
    """And how many of the held frames it rejects. One that looks wrong may be a bad part, so it never sets it."""
    rejected = min(max(int(_FALSE_REJECTS * (len(held) + 1)) - 1, look_wrong), len(held) // 2)
    return _HEADROOM * float(np.sort(held)[-1 - rejected]), rejected


def _suspects(files: Sequence[Path], scores: Floats, look_wrong: NDArray[np.bool_]) -> dict[str, float]:
    suspects = {str(files[at]): round(float(scores[at]), 3) for at in np.argsort(-scores) if look_wrong[at]}
    if suspects:
        logger.warning(
            "%d of the good frames look wrong: %s. Look at them. If one shows a defect, remove it and train again, or "
            "such defects will pass.",
            len(suspects),
            some_of(list(suspects), 3),
        )
    return suspects
