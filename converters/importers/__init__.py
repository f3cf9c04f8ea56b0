"""One importer for each form that a trained model comes in."""

import importlib.util
import os
from pathlib import Path

from edgesdk.bundle.manifest import Family
from edgesdk.converters.importers.checkpoint import Checkpoint
from edgesdk.converters.importers.onnx_file import OnnxFile
from edgesdk.converters.importers.replacement import GivenHook, hook_address, load_hook
from edgesdk.converters.importers.resizing import Resizing
from edgesdk.converters.importers.source import SourceModel
from edgesdk.errors import ConversionError, MissingExtraError


def open_model(
    model: object,
    source: Path | None = None,
    nms_free: bool = False,
    replace: GivenHook = None,
    family: Family | None = None,
) -> SourceModel:
    """`source` is the folder of a checkpoint's code. `nms_free` picks that head where a model has two."""
    opened = _open(model, source, nms_free, replace, family)
    return Resizing(opened) if opened.facts.resizes_in_float else opened


def _open(model: object, source: Path | None, nms_free: bool, replace: GivenHook, family: Family | None) -> SourceModel:
    if isinstance(model, str | os.PathLike):
        path = Path(model)
        if not path.is_file():
            raise ConversionError(f"There is no file {path}. Give a .pt, .ckpt, .safetensors or .onnx file.")
        if path.suffix.lower() == ".onnx":
            return OnnxFile(path, family)
    if importlib.util.find_spec("torch") is None:
        raise MissingExtraError.needing("torch", ImportError("Only ONNX files convert without torch"))
    if isinstance(model, str | os.PathLike):
        if path.suffix.lower() != ".safetensors":
            return Checkpoint(path, source, nms_free, hook_address(replace), family)
        from edgesdk.zoo import load_checkpoint

        model = load_checkpoint(path)
    from edgesdk.converters.importers.torch_module import TorchModule

    return TorchModule.copy_of(model, nms_free, load_hook(replace), family)
