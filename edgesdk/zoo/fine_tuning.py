"""Starting from a checkpoint that was trained on other classes."""

import os
from pathlib import Path

import torch

from edgesdk.errors import OptionError
from edgesdk.heads.anchor_based import FIRST_CLASS
from edgesdk.zoo.checkpoint import DetectorConfig, read_checkpoint
from edgesdk.zoo.network import ANCHORS_PER_LEVEL, Yolo
from edgesdk.zoo.options import TrainingOptions


def read_start(path: str | os.PathLike[str], name: str, options: TrainingOptions) -> tuple[Yolo, DetectorConfig]:
    if Path(path).suffix != ".safetensors":
        raise OptionError(f"--weights takes a .safetensors checkpoint that `edgesdk train` wrote, and not {path}.")
    network, config = read_checkpoint(path)
    if not (isinstance(network, Yolo) and isinstance(config, DetectorConfig)):
        raise OptionError(f"{path} holds a classifier or a patchcore, and not a detector.")
    if config.name != name:
        raise OptionError(f"{path} holds a {config.name}. Train that design, or give a checkpoint of {name}.")
    for option in ("width", "depth"):
        if getattr(options, option) not in (None, own := getattr(config, option)):
            raise OptionError(f"{path} has a {option} of {own:g}, which cannot change. Leave out --{option}.")
    return network, config


@torch.no_grad()
def take_weights(network: Yolo, earlier: Yolo) -> None:
    """All but the outputs for new classes. The anchors are fitted again afterwards."""
    network.backbone.load_state_dict(earlier.backbone.state_dict())
    network.neck.load_state_dict(earlier.neck.state_dict())
    fields = {field: field for field in range(FIRST_CLASS)}
    fields |= {
        FIRST_CLASS + new: FIRST_CLASS + earlier.names.index(name)
        for new, name in enumerate(network.names)
        if name in earlier.names
    }
    for ours, theirs in zip(network.head.parameters(), earlier.head.parameters(), strict=True):
        by_field, earlier_by_field = (each.view(ANCHORS_PER_LEVEL, -1, *each.shape[1:]) for each in (ours, theirs))
        by_field[:, list(fields)] = earlier_by_field[:, list(fields.values())]
