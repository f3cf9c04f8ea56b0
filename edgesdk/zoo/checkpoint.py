"""Zoo checkpoints: safetensors files that carry their own configuration, and no code."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Final, Literal, TypeVar

import msgspec
import safetensors
import safetensors.torch
from torch import Tensor, nn

from edgesdk.errors import ConversionError, OptionError, reported_as
from edgesdk.system.files import write_atomically
from edgesdk.zoo.catalogue import build
from edgesdk.zoo.classifier import CropClassifier, CropRules
from edgesdk.zoo.network import Yolo
from edgesdk.zoo.patchcore.network import PatchCore, PatchCoreConfig

FORMAT_VERSION: Final = 1
METADATA_KEY = "edgesdk"

Record = TypeVar("Record")


class DetectorConfig(msgspec.Struct, tag="detector", frozen=True):
    name: str
    names: list[str]
    width: float
    depth: float
    imgsz: int
    crop_rules: CropRules | None = None
    """Those of the second stage, where there is one."""

    def build(self) -> Yolo:
        network = build(self.name, names=self.names, width=self.width, depth=self.depth)
        network.imgsz = self.imgsz
        if network.second_stage is not None and self.crop_rules is not None:
            network.second_stage.crop_rules = self.crop_rules
        return network


class ClassifierConfig(msgspec.Struct, tag="classifier", frozen=True):
    names: list[str]
    crop_rules: CropRules

    def build(self) -> CropClassifier:
        classifier = CropClassifier(self.names)
        classifier.crop_rules = self.crop_rules
        return classifier


Config = DetectorConfig | ClassifierConfig | PatchCoreConfig


class _Header(msgspec.Struct):
    format: Literal[1]
    network: Config


def checked_destination(output: Path) -> Path:
    if output.suffix != ".safetensors" or output.is_dir():
        raise OptionError(f"The output must be a file whose name ends in .safetensors, not {output}.")
    with reported_as(OptionError, f"Cannot write to {output}"):  # better now than after the training
        output.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=output.parent).close()
    return output


def save_checkpoint(path: str | os.PathLike[str], network: nn.Module, config: Config) -> None:
    write_tensors(Path(path), network.state_dict(), _Header(FORMAT_VERSION, config))


def load_checkpoint(path: str | os.PathLike[str]) -> Yolo | CropClassifier | PatchCore:
    """The network that `edgesdk train` or `save_checkpoint` wrote, on the CPU and in eval mode."""
    return read_checkpoint(path)[0]


def read_checkpoint(path: str | os.PathLike[str]) -> tuple[Yolo | CropClassifier | PatchCore, Config]:
    tensors, header = read_tensors(Path(path), _Header)
    try:
        network = header.network.build()
        network.load_state_dict(tensors)
    except (OptionError, RuntimeError) as error:
        raise ConversionError(f"The weights in {path} do not fit its configuration: {str(error)[:300]}") from error
    return network.eval(), header.network


def write_tensors(path: Path, tensors: Mapping[str, Tensor], header: msgspec.Struct) -> None:
    dense = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_atomically(path, safetensors.torch.save(dense, {METADATA_KEY: msgspec.json.encode(header).decode()}))


def read_tensors(path: Path, header_type: type[Record]) -> tuple[dict[str, Tensor], Record]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = (file.metadata() or {}).get(METADATA_KEY)
            if header is None:
                raise ConversionError(
                    f"{path} holds weights, but `edgesdk train` did not write it. "
                    "Load them into their network, and pass that nn.Module to edgesdk.convert."
                )
            names = file.keys()
            # Copies, so that the file is not left mapped: Windows could not replace it.
            tensors = {name: file.get_tensor(name).clone() for name in names}
        return tensors, msgspec.json.decode(header, type=header_type)
    except (OSError, safetensors.SafetensorError) as error:
        raise ConversionError(f"Cannot read {path} as a safetensors file: {error}.") from error
    except msgspec.DecodeError as error:
        raise ConversionError(
            f"{path} is not a zoo checkpoint of format {FORMAT_VERSION} ({error}). "
            "If a newer edgesdk wrote it, upgrade this one."
        ) from error
