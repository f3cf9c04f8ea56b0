"""The steps of a detector's training, and saving their state."""

import logging
import math
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np
import torch

from edgesdk.datasets import LabelledSet
from edgesdk.errors import ConversionError, OptionError
from edgesdk.zoo.anchors import fit_anchors
from edgesdk.zoo.augmentation import TrainingPictures
from edgesdk.zoo.box_losses import BOX_LOSSES
from edgesdk.zoo.checkpoint import read_tensors, write_tensors
from edgesdk.zoo.loss import detection_loss
from edgesdk.zoo.network import Yolo
from edgesdk.zoo.optimiser import MovingAverage, optimisers_for, rate_share
from edgesdk.zoo.options import TrainingOptions, compute_dtype, default_epochs

logger = logging.getLogger(__name__)

MOSAIC_UNTIL = 0.8
MAX_GRADIENT_NORM = 10.0


class _Position(msgspec.Struct):
    """How far a run has come."""

    fingerprint: str
    step: int = 0
    seconds: float = 0.0
    loss: float = 0.0


class DetectorRun:
    def __init__(
        self, network: Yolo, labelled: LabelledSet, options: TrainingOptions, device: torch.device, fingerprint: str
    ) -> None:
        self.options, self.device, self.dtype = options, device, compute_dtype(device)
        self.position = _Position(fingerprint)
        assert network.imgsz is not None
        self.pictures = TrainingPictures(labelled.samples, network.imgsz)
        self.epoch_steps = math.ceil(len(labelled.samples) / options.batch)
        self.epochs = options.epochs or default_epochs(len(labelled.samples), options.batch)
        anchors = network.head.anchors.view(-1, 2)
        fitted = fit_anchors(self.pictures.box_sizes(), len(anchors), np.random.default_rng(options.seed))
        anchors.copy_(torch.from_numpy(fitted))
        self.network = network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.average = MovingAverage(network)
        self.optimisers = optimisers_for(network, options.learning_rate, self.dtype)

    @property
    def progress(self) -> float:
        by_steps = self.position.step / (self.epochs * self.epoch_steps)
        return min(max(by_steps, self.position.seconds / (60 * (self.options.minutes or math.inf))), 1.0)

    def epoch(self) -> Iterator[float]:
        """Yields each step's loss. The random numbers depend on the position alone, so a resumed run repeats them."""
        rng = np.random.default_rng([self.options.seed, self.position.step])
        # Whole batches, filled by going round again: a short last one would upset the batch statistics.
        batches = np.resize(rng.permutation(len(self.pictures.samples)), (self.epoch_steps, self.options.batch))
        for count, indices in enumerate(batches.tolist(), 1):
            started = time.monotonic()
            mosaic = self.options.mosaic if self.progress < MOSAIC_UNTIL else 0.0
            loss = self._step(*self.pictures.batch(indices, mosaic, rng))
            self.position.step += 1
            self.position.seconds += time.monotonic() - started
            self.position.loss += (loss - self.position.loss) / count
            yield loss
            if self.progress >= 1:
                return

    def _step(self, images: torch.Tensor, targets: torch.Tensor) -> float:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16):
            levels = self.network(images.to(self.device) / 255)
        targets = targets.to(self.device)
        if len(self.network.names) == 1:
            targets[:, 1] = 0  # the first of two stages finds defects of every class
        loss = detection_loss(levels, targets, self.network.head.anchors, BOX_LOSSES[str(self.options.box_loss)])
        loss.backward()
        if not torch.nn.utils.clip_grad_norm_(self.network.parameters(), MAX_GRADIENT_NORM, foreach=True).isfinite():
            raise OptionError(f"Training diverged at step {self.position.step}. Lower the learning rate.")
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = self.options.learning_rate * rate_share(self.progress)
            optimiser.step()
            optimiser.zero_grad()
        self.average.update(self.position.step)
        return loss.item()

    def save(self, path: Path) -> None:
        tensors = {**self.network.state_dict(prefix="network/"), **self.average.network.state_dict(prefix="average/")}
        for number, optimiser in enumerate(self.optimisers):
            for index, state in optimiser.state_dict()["state"].items():
                tensors.update({f"optimiser{number}/{index}/{key}": value for key, value in state.items()})
        try:
            write_tensors(path, tensors, self.position)
        except OSError as error:
            raise OptionError(f"Cannot write in {path.parent}: {error.strerror}. Choose another output.") from error

    def restore(self, path: Path) -> None:
        try:
            tensors, position = read_tensors(path, _Position)
        except ConversionError as error:
            raise OptionError(f"{path} is not the state of an unfinished run. Delete it to start again.") from error
        if position.fingerprint != self.position.fingerprint:
            raise OptionError(
                f"{path} holds an unfinished run with other settings or labels. Repeat its command to finish it, "
                "delete it to start again, or choose another output."
            )

        def part(prefix: str) -> dict[str, torch.Tensor]:
            return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}

        self.network.load_state_dict(part("network/"))
        self.average.network.load_state_dict(part("average/"))
        for number, optimiser in enumerate(self.optimisers):
            for index, parameter in enumerate(optimiser.param_groups[0]["params"]):
                for key, value in part(f"optimiser{number}/{index}/").items():
                    # In the parameter's own layout: fused AdamW pairs elements by their place in memory.
                    like = torch.empty_like(parameter if value.ndim else value, device=self.device)
                    optimiser.state[parameter][key] = like.copy_(value)
        self.position = position
        logger.info("Resuming after epoch %d, from %s.", position.step // self.epoch_steps, path)
