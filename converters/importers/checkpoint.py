"""A pickled checkpoint, held by a child process so that its code never enters the caller's."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnx_ir as ir

from edgesdk import errors
from edgesdk.bundle.findings import Rewrite, some_of
from edgesdk.bundle.manifest import Family
from edgesdk.converters.importers.source import Facts, SourceModel
from edgesdk.errors import ConversionError
from edgesdk.system.arrays import Floats

_WORKER = "edgesdk.converters.importers.checkpoint_worker"


class Checkpoint(SourceModel):
    """Requests and replies are lines of JSON; graphs and tensors pass through files in the child's folder."""

    def __init__(
        self, path: Path, source: Path | None, nms_free: bool, replace: str | None = None, family: Family | None = None
    ) -> None:
        if source is not None and not source.is_dir():
            raise ConversionError(f"--source {source} is not a folder. Give the folder of the code that trained it.")
        self._source = source
        with contextlib.ExitStack() as resources:
            self._folder = Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="edgesdk-")))
            self._log = self._folder / "worker.log"
            with self._log.open("wb") as log:
                self._worker = subprocess.Popen(
                    [sys.executable, "-m", _WORKER],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    cwd=self._folder,
                    env=os.environ | _offline_environment(self._folder),
                    text=True,
                )
            resources.enter_context(self._worker)
            resources.callback(self._worker.kill)
            folder = source and str(source.resolve())
            facts = self._ask(
                "load", path=str(path.absolute()), source=folder, nms_free=nms_free, replace=replace, family=family
            )
            self.facts = msgspec.convert(facts, Facts)
            self._resources = resources.pop_all()

    def export(self, width: int, height: int, batch: int = 1) -> ir.Model:
        records, self.unused_weights = self._ask("export", width=width, height=height, batch=batch, into="model.onnx")
        self.substitutions = msgspec.convert(records, list[Rewrite])
        if self.unused_weights and self._source is None:
            raise ConversionError(
                f"The installed code never runs these layers of the checkpoint: {some_of(self.unused_weights)}. It was "
                "probably trained with a changed copy of its framework. Pass the folder of that code as --source."
            )
        return ir.load(self._folder / "model.onnx")

    def run(self, tensor: Floats) -> list[Floats]:
        np.save(self._folder / "tensor.npy", tensor)
        self._ask("run", file="tensor.npy", into="outputs.npz")
        with np.load(self._folder / "outputs.npz") as outputs:
            return list(outputs.values())

    def first_misexported(self, tensor: Floats) -> str | None:
        np.save(self._folder / "tensor.npy", tensor)
        layer: str | None = self._ask("inspect", file="tensor.npy")
        return layer

    def close(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._resources.close()

    def _ask(self, command: str, **arguments: object) -> Any:
        assert self._worker.stdin is not None
        assert self._worker.stdout is not None
        with contextlib.suppress(OSError):  # a dead child shows as an empty reply
            print(json.dumps([command, arguments]), file=self._worker.stdin, flush=True)
        line = self._worker.stdout.readline()
        if not line:
            last_words = self._log.read_text(errors="replace")[-1000:].strip()
            raise ConversionError(
                f"The process that holds the checkpoint ended with status {self._worker.wait()}. {last_words}"
            )
        reply = json.loads(line)
        if "error" in reply:
            raise getattr(errors, reply.get("kind", ""), ConversionError)(reply["error"])
        return reply["result"]


def _offline_environment(folder: Path) -> dict[str, str]:
    """Frameworks write settings, look for updates and install packages as they are imported."""
    return {
        "YOLO_CONFIG_DIR": str(folder),
        "YOLOV5_CONFIG_DIR": str(folder),
        "MPLCONFIGDIR": str(folder),
        "YOLO_OFFLINE": "true",
        "YOLO_AUTOINSTALL": "false",
        "YOLOv5_AUTOINSTALL": "false",
        "HF_HUB_OFFLINE": "1",
        "CUDA_VISIBLE_DEVICES": "",
    }
