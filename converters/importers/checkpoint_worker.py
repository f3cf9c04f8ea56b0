"""The child process of `Checkpoint`."""

import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeGuard

import msgspec
import numpy as np
import onnx_ir as ir
import yaml
from torch import nn

from edgesdk.bundle.manifest import Family
from edgesdk.converters.importers.fork_code import ForkCode, forbid_network_and_installers
from edgesdk.converters.importers.frameworks import unwrap
from edgesdk.converters.importers.replacement import load_hook
from edgesdk.converters.importers.safe_pickle import load_checkpoint
from edgesdk.converters.importers.source import SourceModel, long_side
from edgesdk.converters.importers.torch_module import TorchModule
from edgesdk.errors import ConversionError, EdgeSDKError


class Worker:
    model: SourceModel

    def load(self, path: str, source: str | None, nms_free: bool, replace: str | None, family: Family | None) -> object:
        with ForkCode(Path(source) if source else None) as code:
            contents = load_checkpoint(Path(path), code)
            if _is_of_anomalib(contents):
                from edgesdk.converters.importers.anomalib_checkpoint import AnomalibCheckpoint  # timm is slow to load

                self.model = AnomalibCheckpoint(contents, path)
                return msgspec.to_builtins(self.model.facts)
            self.model = TorchModule(_network(contents, path), nms_free, load_hook(replace), family)
        facts = self.model.facts
        facts.imgsz = _trained_size(contents, Path(path)) or facts.imgsz
        return msgspec.to_builtins(facts)

    def export(self, width: int, height: int, batch: int, into: str) -> object:
        ir.save(self.model.export(width, height, batch), into)
        return msgspec.to_builtins(self.model.substitutions), self.model.unused_weights

    def inspect(self, file: str) -> str | None:
        return self.model.first_misexported(np.load(file))

    def run(self, file: str, into: str) -> None:
        np.savez(into, *self.model.run(np.load(file)))


def _is_of_anomalib(contents: object) -> TypeGuard[Mapping[str, Any]]:
    if not (isinstance(contents, Mapping) and isinstance(weights := contents.get("state_dict"), Mapping)):
        return False
    return "anomalib_components_enabled" in contents or any("image_threshold" in str(name) for name in weights)


def _network(contents: object, path: str) -> nn.Module:
    # Every YOLO framework predicts with the averaged weights where it has them.
    candidates = [contents.get("ema"), contents.get("model")] if isinstance(contents, Mapping) else [contents]
    for candidate in candidates:
        if isinstance(candidate, nn.Module):
            return unwrap(candidate)
    raise ConversionError(
        f"{path} holds no network, only a state_dict or other data. Build the model, load these weights into it, "
        "and pass the module to edgesdk.convert."
    )


def _trained_size(contents: object, path: Path) -> int | None:
    records: list[Any] = [contents.get(key) for key in ("train_args", "opt")] if isinstance(contents, Mapping) else []
    if size := _size_in(records):
        return size
    # A run keeps opt.yaml beside its weights folder.
    folders = [path.parent, path.parent.parent] if path.parent.name == "weights" else [path.parent]
    files = [file for folder in folders if (file := folder / "opt.yaml").is_file()]
    try:
        return _size_in([yaml.load(file.read_bytes(), _TaglessLoader) for file in files])
    except yaml.YAMLError:
        return None


class _TaglessLoader(yaml.SafeLoader):
    """YOLOv7 writes Python objects into opt.yaml. They are skipped."""


_TaglessLoader.add_multi_constructor("tag:yaml.org,2002:python/", lambda *_: None)


def _size_in(records: list[Any]) -> int | None:
    for record in records:
        options = record if isinstance(record, Mapping) else getattr(record, "__dict__", {})
        # YOLOv7's img_size is the training size, then the test size.
        sizes = options.get("img_size")
        if size := long_side(options.get("imgsz") or (sizes[0] if isinstance(sizes, list) and sizes else sizes)):
            return size
    return None


def serve() -> None:
    # Forks print and read at will, so the conversation gets descriptors of its own.
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    sys.dont_write_bytecode = True
    forbid_network_and_installers()
    worker = Worker()
    for line in requests:
        command, arguments = json.loads(line)
        try:
            reply = {"result": getattr(worker, command)(**arguments)}
        except EdgeSDKError as error:
            reply = {"error": str(error), "kind": type(error).__name__}
        except Exception as error:
            reply = {"error": f"Cannot {command} the checkpoint: {type(error).__name__}: {error}"}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    serve()
