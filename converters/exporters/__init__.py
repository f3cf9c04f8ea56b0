"""`export`: a bundle's networks as the native files of another runtime, with their decoding."""

import contextlib
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from edgesdk.bundle import read_bundle
from edgesdk.bundle.manifest import DETECTOR, TRUNK, Precision
from edgesdk.converters.exporters import formats
from edgesdk.converters.exporters.native import native_model
from edgesdk.converters.exporters.standalone import Standalone, compile_checked, standalone
from edgesdk.converters.exporters.whole import whole_model
from edgesdk.errors import OptionError
from edgesdk.options import checked
from edgesdk.runtimes import Executable, open_runtime
from edgesdk.system.files import write_atomically

logger = logging.getLogger(__name__)


class _Target(NamedTuple):
    backend: str
    """The one on which the result is checked."""
    suffixes: tuple[str, ...]
    """What the model's file may end in. The first is the default."""
    companions: tuple[str, ...]
    contents: Callable[[Standalone, Executable], list[bytes]]
    """Of the model's file, and of each companion."""


TARGETS = {
    "onnx": _Target("onnxruntime", (".onnx",), (), formats.onnx_model),
    "openvino": _Target("openvino", (".xml",), (".bin",), formats.openvino_ir),
    "tensorrt": _Target("tensorrt", (".engine", ".plan", ".trt"), (".json",), formats.tensorrt_engine),
}


def export(
    bundle: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    to: str,
    precision: Precision | None = None,
    device: str | int | None = None,
    whole: bool = False,
    arch: str | None = None,
    check_exposure: bool = True,
) -> list[Path]:
    """Check the exported networks against the bundle, and only then write them. Returns the files.

    output: a file, or a folder in which files take the bundle's name.
    whole:  for ONNX, put the letterbox, the thresholds and NMS into the model too.
    arch, check_exposure: for "native", which is the file of the C library.
    A two-stage bundle gives two models: OUTPUT finds boxes, and NAME.classifier beside it names their crops.
    """
    if to not in (*TARGETS, "native"):
        raise OptionError(f"Cannot export to {to!r}. Choose native, {', '.join(TARGETS)}.")
    if whole and to != "onnx":
        raise OptionError("--whole writes an ONNX model. Pass --to onnx.")
    if to != "native" and (arch or not check_exposure):
        raise OptionError("--arch and --no-check-exposure are for the C library. Pass --to native.")
    checked("precision", precision, Precision | None)
    if to == "native":
        if str(device or "CPU").upper() != "CPU":
            raise OptionError("The C library runs on the CPU only. Leave out --device; --arch names the processor.")
        source, path = read_bundle(bundle), _model_path(Path(bundle), Path(output), (".native",))
        write_atomically(path, native_model(source, precision, arch, check_exposure))
        return [path]
    target, source = TARGETS[to], read_bundle(bundle)
    bundle_id, settings = source.id, source.manifest.settings
    if settings.has_rules:
        raise OptionError(
            "This export cannot hold this bundle's least size and zones, so it would reject other parts. Use --to "
            "native or `edgesdk serve`, or remove them: edgesdk configure --min-size 0 --zone none --ignore-zone none"
        )
    # An export is the whole detector, which may lack a precision that the trunk has.
    source = source.with_manifest(graphs=tuple(graph for graph in source.manifest.graphs if graph.name != TRUNK))
    first = _model_path(Path(bundle), Path(output), target.suffixes)
    precision = precision or ("fp32" if to == "onnx" else None)  # ONNX Runtime computes INT8 more slowly
    if whole:
        _check_replaceable(first, Path(bundle))
        write_atomically(first, whole_model(source, precision or "fp32", bundle_id))
        return [first]
    if settings.tile or settings.roi:
        logger.warning("This bundle has tiles or a region. They are in the metadata, and your program must apply them.")
    models = {DETECTOR: first}
    if classifier := source.manifest.classifier:
        models[classifier.graph_name(1)] = second = first.with_suffix(f".classifier{first.suffix}")
        logger.warning("This bundle has two stages. %s only finds boxes; %s names their crops.", first, second)
    paths = [file for model in models.values() for file in (model, *map(model.with_suffix, target.companions))]
    for path in paths:
        _check_replaceable(path, Path(bundle))

    runtime, contents = open_runtime(target.backend, device), []
    for name in models:
        # INT8 is gated on the detector's boxes, so it is not applied to the classifier.
        wanted = None if precision == "int8" and name != DETECTOR else precision
        network = standalone(source, name, wanted or runtime.default_precision(source, name), runtime, bundle_id)
        with contextlib.closing(compile_checked(network, runtime)) as compiled:
            contents += target.contents(network, compiled)
    for path, content in zip(paths, contents, strict=True):
        write_atomically(path, content)
    return paths


def _model_path(bundle: Path, output: Path, suffixes: tuple[str, ...]) -> Path:
    if output.is_dir() or not (output.suffix or output.exists()):
        return output / bundle.with_suffix(suffixes[0]).name
    _check_replaceable(output, bundle)
    if output.suffix.lower() not in suffixes:
        raise OptionError(f"Cannot export to {output}. Name a folder, or a {' or '.join(suffixes)} file.")
    return output


def _check_replaceable(path: Path, bundle: Path) -> None:
    if not path.exists():
        return
    if path.samefile(bundle):
        raise OptionError(f"Exporting to {path} would overwrite the bundle itself. Name another file.")
    if path.suffix.lower() == ".onnx" and not formats.is_our_onnx(path):
        raise OptionError(
            f"{path} was not exported by edgesdk, and may be the trained model. Name another file, or delete it first."
        )
