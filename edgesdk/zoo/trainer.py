"""Training a zoo detector from scratch, or from a checkpoint."""

import hashlib
import logging
import math
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import torch

from edgesdk.bundle.manifest import Geometry
from edgesdk.datasets import LabelledSet, load_labelled_set
from edgesdk.datasets.discovery import reader_of
from edgesdk.datasets.samples import as_one_class
from edgesdk.datasets.sources import MissingSplitError
from edgesdk.errors import DatasetError, FrameError
from edgesdk.evaluation import Evaluation
from edgesdk.evaluation.scores import POOR_RECALL
from edgesdk.zoo.augmentation import TrainingPictures
from edgesdk.zoo.catalogue import design_named
from edgesdk.zoo.checkpoint import DetectorConfig, checked_destination, save_checkpoint
from edgesdk.zoo.fine_tuning import read_start, take_weights
from edgesdk.zoo.network import Yolo
from edgesdk.zoo.options import TrainingOptions, choose_device, default_imgsz, fine_tuning_imgsz
from edgesdk.zoo.run import DetectorRun
from edgesdk.zoo.scoring import score_network
from edgesdk.zoo.second_stage import fit_classifier, load_imagenet_weights

logger = logging.getLogger(__name__)

_SCORINGS, _SCORED_IMAGES = 8, 200

ProgressCallback = Callable[[str, float, float], None]
"""Takes the stage ("detector" or "classifier"), the share of it that is done, and the latest loss."""


class Epoch(NamedTuple):
    """One epoch of the detector that has ended."""

    number: int
    total: int
    """Under a time budget it is an estimate."""
    seconds_left: float
    loss: float
    map50: float | None
    """On the `val` split, after some of the epochs."""


@dataclass(frozen=True)
class TrainingReport:
    checkpoint: Path
    names: list[str]
    images: int
    epochs: float
    """Fewer than were asked for where the time budget ran out."""
    seconds: float
    """Spent on the detector, over all resumptions."""
    loss: float
    """The mean of the last epoch."""
    map50: float
    recall: float
    """Of the written weights, at the design's threshold."""
    scored_on: str
    """The split: val, or train for a set that has no `val` split."""


def train(
    name: str,
    data: str | os.PathLike[str],
    output: str | os.PathLike[str],
    options: TrainingOptions | None = None,
    *,
    on_progress: ProgressCallback = lambda stage, share, loss: None,
    on_epoch: Callable[[Epoch], None] = lambda epoch: None,
) -> TrainingReport:
    """Train on the set's `train` split, and write the averaged last weights. The `val` split is only scored.

    The state is saved beside `output` after each epoch, and the same call resumes from it after a kill.
    """
    options, output = options or TrainingOptions(), checked_destination(Path(output))
    design, device = design_named(name), choose_device(options.device)
    labelled = _training_set(data)
    validation = _validation_set(data, labelled)

    torch.manual_seed(options.seed)
    network, config = _untrained(name, labelled, options)
    classifier, network.second_stage = network.second_stage, None
    if classifier is not None:
        load_imagenet_weights(classifier)  # first, so that a missing download does not waste the detector's run

    options = replace(options, box_loss=options.box_loss or design.box_loss)
    run = DetectorRun(network, labelled, options, device, _fingerprint(config, options, labelled))
    state_file = output.with_suffix(".resume")
    if state_file.exists():
        run.restore(state_file)
    else:
        run.save(state_file)  # shows at once whether the folder can be written
        state_file.unlink()
    where = f"{device} in {'BF16' if run.dtype == torch.bfloat16 else 'FP32'}"
    logger.info("Training %s at size %d on %d images, on %s.", name, config.imgsz, len(labelled.samples), where)

    geometry, trained = _geometry(run, validation), run.average.network
    watched = validation and _some(as_one_class(validation, network.names) if classifier else validation)
    while run.progress < 1:
        scorings = int(_SCORINGS * run.progress)
        for loss in run.epoch():
            on_progress("detector", run.progress, loss)
        run.save(state_file)
        is_due = scorings < int(_SCORINGS * run.progress) < _SCORINGS
        on_epoch(_ended_epoch(run, score_network(trained, geometry, watched).map50 if watched and is_due else None))

    if classifier is not None:
        losses = fit_classifier(classifier, labelled.samples, options.classifier_epochs, options.seed, device)
        for epoch, loss in enumerate(losses, 1):
            on_progress("classifier", epoch / options.classifier_epochs, loss)
        trained.second_stage = classifier
        config = msgspec.structs.replace(config, crop_rules=classifier.crop_rules)
    save_checkpoint(output, trained, config)
    state_file.unlink()
    position, score = run.position, score_network(trained, geometry, _some(validation or labelled, 5 * _SCORED_IMAGES))
    _warn_if_useless(score)
    epochs, scored_on = position.step / run.epoch_steps, "val" if validation else "train"
    trained_on = labelled.names, len(labelled.samples), epochs, position.seconds, position.loss
    return TrainingReport(output, *trained_on, score.map50, score.recall, scored_on)


def _untrained(name: str, labelled: LabelledSet, options: TrainingOptions) -> tuple[Yolo, DetectorConfig]:
    if options.weights is None:
        imgsz = options.imgsz or default_imgsz(labelled.samples)
        config = DetectorConfig(name, labelled.names, options.width or 1.0, options.depth or 1.0, imgsz)
        return config.build(), config
    earlier, its = read_start(options.weights, name, options)
    imgsz = options.imgsz or fine_tuning_imgsz(labelled.samples, its.imgsz)
    config = DetectorConfig(name, labelled.names, its.width, its.depth, imgsz)
    take_weights(network := config.build(), earlier)
    return network, config


def _training_set(data: str | os.PathLike[str]) -> LabelledSet:
    labelled = load_labelled_set(data, "train")
    if not labelled.has_boxes:
        raise DatasetError(
            f"The training images of {data} have no boxes, and a detector learns from boxes or masks. Check that their "
            "label files are in place. If only another split has them, deal the set out again with `edgesdk split`."
        )
    usable = [sample for sample in labelled.samples if sample.labels or not sample.is_bad]
    if skipped := len(labelled.samples) - len(usable):
        logger.warning("Skipping %d bad parts that have no boxes. The model would learn that they are good.", skipped)
    return replace(labelled, samples=usable)


def _validation_set(data: str | os.PathLike[str], training: LabelledSet) -> LabelledSet | None:
    """A fault in it must not stop a training, which does not need it."""
    try:
        # Not `load_labelled_set`, which would take the test split in its place.
        validation = reader_of(data)("val").in_order_of(training.names) if training.split else None
        for sample in validation.samples if validation else ():
            _ = sample.boxes  # reads the image and checks its labels now, and not after hours
        return validation if validation and validation.has_boxes else None
    except MissingSplitError:
        return None
    except (DatasetError, FrameError) as error:
        logger.warning("The val split is not scored. %s", error)
        return None


def _some(labelled: LabelledSet, count: int = _SCORED_IMAGES) -> LabelledSet:
    some = replace(labelled, samples=labelled.samples[:: math.ceil(len(labelled.samples) / count)])
    return some if some.has_boxes else labelled


def _geometry(run: DetectorRun, validation: LabelledSet | None) -> Geometry:
    """An input that holds the images of both splits."""
    pictures = run.pictures
    of_validation = TrainingPictures(validation.samples, pictures.imgsz).canvas if validation else 0
    width, height = np.maximum(pictures.canvas, of_validation).tolist()
    return Geometry(width, height, pictures.imgsz)


def _ended_epoch(run: DetectorRun, map50: float | None) -> Epoch:
    position, number = run.position, math.ceil(run.position.step / run.epoch_steps)
    total = max(round(position.step / run.epoch_steps / run.progress), number)
    return Epoch(number, total, position.seconds * (1 / run.progress - 1), position.loss, map50)


def _warn_if_useless(score: Evaluation) -> None:
    if score.recall < POOR_RECALL:
        logger.warning(
            "The trained model finds %s of the labelled defects. Do not use it. Start from a checkpoint (--weights), "
            "train for longer, or add images.",
            f"only {score.recall:.0%}" if score.recall else "none",
        )


def _fingerprint(config: DetectorConfig, options: TrainingOptions, labelled: LabelledSet) -> str:
    """What must be the same for a run to resume. The device and the folders of the files may change."""
    labels = [(sample.image.name, sample.labels) for sample in labelled.samples]
    start = options.weights and Path(options.weights).name
    settings = asdict(replace(options, device="", weights=start))
    return hashlib.sha256(repr((config, settings, labels)).encode()).hexdigest()
