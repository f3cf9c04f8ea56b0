"""Reference defect detectors in PyTorch: blocks, networks, losses and a trainer. Needs the [torch] extra."""

from edgesdk.errors import MissingExtraError

try:
    from edgesdk.zoo.catalogue import DESIGNS, build
    from edgesdk.zoo.checkpoint import load_checkpoint
    from edgesdk.zoo.options import TrainingOptions
    from edgesdk.zoo.patchcore.learning import PatchCoreReport, train_patchcore
    from edgesdk.zoo.trainer import TrainingReport, train
except ImportError as error:
    raise MissingExtraError.needing("torch", error) from error

__all__ = [
    "DESIGNS",
    "PatchCoreReport",
    "TrainingOptions",
    "TrainingReport",
    "build",
    "load_checkpoint",
    "train",
    "train_patchcore",
]
