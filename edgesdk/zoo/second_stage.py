"""Training the crop classifier: ImageNet's layers stay as they are, and the last ones learn from cached features."""

import logging
from collections.abc import Iterator, Sequence
from itertools import cycle, islice

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from edgesdk.bundle.manifest import Classifier
from edgesdk.datasets import Sample
from edgesdk.errors import OptionError
from edgesdk.images.frame import Frame, as_frame
from edgesdk.inference.second_stage import write_crop
from edgesdk.zoo.classifier import ARCHITECTURE, CropClassifier

logger = logging.getLogger(__name__)

FLIPS = ((), (1,), (2,), (1, 2))
BATCH = 64
BOX_JITTER = 0.15


def load_imagenet_weights(classifier: CropClassifier) -> None:
    import timm

    logger.info("Starting the classifier from timm/%s, from Hugging Face or its local cache.", ARCHITECTURE)
    try:
        classifier.network = timm.create_model(ARCHITECTURE, pretrained=True, num_classes=len(classifier.names))
    except Exception as error:  # the hub's client has many kinds, and changes them between releases
        raise OptionError(
            f"Cannot fetch timm/{ARCHITECTURE} from Hugging Face: {error}. Connect this machine once, or copy the "
            "model into the folder that HF_HOME names."
        ) from error


def fit_classifier(
    classifier: CropClassifier, samples: Sequence[Sample], epochs: int, seed: int, device: torch.device
) -> Iterator[float]:
    """Train the last convolution and the linear layer by SGD with cosine decay. Yields each epoch's mean loss."""
    network = classifier.to(device).eval().network
    frozen = nn.Sequential(network.conv_stem, network.bn1, network.blocks).to(memory_format=torch.channels_last)
    last = nn.Sequential(network.conv_head, network.bn2, network.global_pool, nn.Dropout(0.3), network.classifier)
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)

    crops, cached = _jittered_crops(samples, classifier, rng), []
    with torch.no_grad():
        while batch := list(islice(crops, BATCH)):
            cached.append(frozen(torch.stack(batch).to(device, memory_format=torch.channels_last)).half().cpu())
    class_ids = torch.from_numpy(np.concatenate([sample.class_ids[~sample.crowd] for sample in samples]))
    features = torch.cat(cached).unflatten(0, (len(class_ids), len(FLIPS)))

    optimiser = torch.optim.SGD(last.parameters(), lr=0.01, momentum=0.9, weight_decay=1e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, epochs)
    for _ in range(epochs):
        last.train()
        losses = []
        for chosen in torch.randperm(len(class_ids)).tensor_split(max(len(class_ids) // BATCH, 1)):
            logits = last(features[chosen, torch.randint(len(FLIPS), chosen.shape)].to(device).float())
            loss = nn.functional.cross_entropy(logits, class_ids[chosen].to(device))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
        schedule.step()
        last.eval()
        yield float(np.mean(losses))


def crop_tensor(frame: Frame, boxes: NDArray[np.float32], classifier: CropClassifier) -> Tensor:
    """The classifier's input for some boxes, cut by the code that a bundle uses."""
    rules = Classifier(names=tuple(classifier.names), batches=(), **classifier.crop_rules)
    pixels = np.empty((len(boxes), 3, rules.size, rules.size), np.uint8)
    for canvas, box in zip(pixels, boxes, strict=True):
        write_crop(frame, box, rules, canvas)
    mean, std = torch.tensor([rules.mean, rules.std])[..., None, None]
    return torch.div(torch.from_numpy(pixels) / 255 - mean, std)


def _jittered_crops(
    samples: Sequence[Sample], classifier: CropClassifier, rng: np.random.Generator
) -> Iterator[Tensor]:
    """Each box in each of its flips, with edges as loose as a detector's."""
    for sample in samples:
        boxes = sample.boxes[~sample.crowd].repeat(len(FLIPS), 0)
        boxes += np.tile(boxes[:, 2:] - boxes[:, :2], 2) * rng.uniform(-BOX_JITTER, BOX_JITTER, boxes.shape)
        for crop, axes in zip(crop_tensor(as_frame(sample.image), boxes, classifier), cycle(FLIPS)):
            yield crop.flip(axes)
