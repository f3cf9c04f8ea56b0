"""A checkpoint of anomalib: weights, and the arguments to build its model again. Only the child process uses this."""

import importlib
import importlib.util
import inspect
import math
import os
from collections.abc import Iterator, Mapping
from typing import Any
from unittest import mock

import onnx_ir as ir
import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from edgesdk.bundle.probe import probe_pixels
from edgesdk.converters.importers.anomalib_export import NO_MAP, NOT_NORMALISED, anomalib_facts
from edgesdk.converters.importers.anomalib_networks import own_network
from edgesdk.converters.importers.source import SourceModel
from edgesdk.converters.importers.tracing import answer_of, export_onnx
from edgesdk.converters.inputs.pixels import source_tensor
from edgesdk.errors import ConversionError
from edgesdk.system.arrays import Floats

_COMPONENTS = {"pre_processor", "post_processor", "evaluator", "visualizer"}
_TRANSFORM, _POST_PROCESSOR = "anomalib_pre_processor_config", "anomalib_post_processor_config"


class AnomalibCheckpoint(SourceModel):
    """It takes a picture that has been resized. Where anomalib is installed, its own prediction is the reference."""

    def __init__(self, contents: Mapping[str, Any], path: str) -> None:
        steps, weights = _steps(contents, path), contents["state_dict"]
        scales = _scales(weights, contents.get(_POST_PROCESSOR) or {}, path)
        theirs = _their_model(contents, path) if importlib.util.find_spec("anomalib") else None
        network = own_network(contents["hyper_parameters"], weights) or (theirs and theirs.model)
        if network is None:
            raise ConversionError(
                f"{path} is neither PatchCore nor PaDiM on a convolutional backbone, so it needs anomalib's own code. "
                "Install the release of anomalib that trained it, or convert its ONNX export."
            )
        self._exportable = _Scoring(network, steps, scales, path).eval()
        self._reference = _Scoring(theirs.model, steps, scales, path, theirs).eval() if theirs else self._exportable
        resize = steps["Resize"]
        self.facts = anomalib_facts(tuple(resize["size"][::-1]), bool(resize["antialias"]), "CenterCrop" in steps)
        self.facts.rules = {"conf": round(1 - contents[_POST_PROCESSOR]["image_sensitivity"], 6)}
        if theirs is None:
            self.facts.notes.append(
                "anomalib is not installed, so the bundle was verified against edgesdk's own reading of these "
                "weights. To verify it against anomalib's prediction, install anomalib and convert again."
            )

    def export(self, width: int, height: int, batch: int = 1) -> ir.Model:
        example = torch.tensor(source_tensor(probe_pixels((1, 3, height, width)), 3))
        model, self.substitutions = export_onnx(self._exportable, example, "anomalib")
        return model

    def run(self, tensor: Floats) -> list[Floats]:
        return [output.numpy() for output in answer_of(self._reference, torch.tensor(tensor), "anomalib")]


class _Scoring(nn.Module):
    """A network between anomalib's pre-processing and its normalisation, which is left unclipped."""

    def __init__(
        self, network: nn.Module, steps: Mapping[str, Any], scales: list[Any], path: str, theirs: Any = None
    ) -> None:
        super().__init__()
        self.network, self.steps, self.scales, self.path, self.theirs = network, steps, scales, path, theirs

    def forward(self, picture: Tensor) -> tuple[Tensor, Tensor]:
        height, width = self.steps["Resize"]["size"]
        rows, columns = self.steps.get("CenterCrop", self.steps["Resize"])["size"]
        top, left = round((height - rows) / 2), round((width - columns) / 2)
        if self.theirs:
            picture = self.theirs.pre_processor.transform(picture)
        else:
            picture = picture[..., top : top + rows, left : left + columns] if "CenterCrop" in self.steps else picture
            if normalise := self.steps.get("Normalize"):
                mean, std = (torch.tensor(normalise[name]).view(-1, 1, 1) for name in ("mean", "std"))
                picture = (picture - mean) / std
        raw = self.network(picture)
        heat, score = (raw.anomaly_map, raw.pred_score) if hasattr(raw, "anomaly_map") else raw
        if heat is None:
            raise ConversionError(NO_MAP.format(self.path))
        pairs = zip((heat, heat.amax() if score is None else score), self.scales, strict=True)
        heat, score = ((values - threshold) / spread + 0.5 for values, (threshold, spread) in pairs)
        if self.theirs:  # its own results, and what it clipped off them
            own = self.theirs.post_processor(raw)
            heat, score = own.anomaly_map + heat - heat.clamp(0, 1), own.pred_score + score - score.clamp(0, 1)
        heat = heat.reshape(1, 1, *heat.shape[-2:])
        if "CenterCrop" in self.steps:
            heat = functional.pad(heat, [left, width - columns - left, top, height - rows - top])
        return heat, score.reshape(1, 1)


def _steps(contents: Mapping[str, Any], path: str) -> dict[str, Any]:
    """The arguments of each step of the pre-processing."""
    if not (transform := contents.get(_TRANSFORM, {}).get("transform")):
        raise ConversionError(
            f"{path} does not record how its frames were resized. Earlier releases of anomalib do not, and no release "
            "records a transform of your own. Convert its ONNX export, or train it again with anomalib 2.7 or later."
        )
    listed = transform["init_args"].get("transforms", [transform])
    names = [step["class_path"].rpartition(".")[2].removeprefix("Exportable") for step in listed]
    steps = {name: step["init_args"] for name, step in zip(names, listed, strict=True)}
    resize = steps.get("Resize", {})
    is_usual = names == [name for name in ("Resize", "CenterCrop", "Normalize") if name in steps]
    if not is_usual or resize.get("interpolation") != "bilinear" or len(resize["size"] or ()) != 2:
        raise ConversionError(
            f"{path} prepares its frames by {', '.join(names)}. edgesdk follows only a bilinear Resize to a height and "
            "a width, then any CenterCrop, and then any Normalize."
        )
    return steps


def _scales(weights: Mapping[str, Tensor], options: Mapping[str, Any], path: str) -> list[tuple[float, float]]:
    """The threshold and the range of the map, and of the score."""

    def stored(name: str) -> float:
        return float(weights.get(f"post_processor.{name}", math.nan))

    scales = []
    for own, other in (("pixel", "image"), ("image", "pixel")):
        low, high = stored(f"{own}_min"), stored(f"{own}_max")
        if not (options.get("enable_normalization") and high > low):
            raise ConversionError(NOT_NORMALISED.format(path))
        borrowed = stored(f"_{other}_threshold") if options["enable_threshold_matching"] else math.nan
        choices = stored(f"_{own}_threshold"), borrowed, (low + high) / 2
        scales.append((next(choice for choice in choices if not math.isnan(choice)), high - low))
    return scales


def _their_model(contents: Mapping[str, Any], path: str) -> Any:
    """A checkpoint does not name its class. It is the one that takes these arguments and these weights."""
    stored = contents["hyper_parameters"]
    options = {name: getattr(value, "value", value) for name, value in stored.items() if name != "precision"}
    create: Any = timm.create_model
    faults = []
    steps = importlib.import_module("anomalib.pre_processing").PreProcessor()
    steps.load_checkpoint_config(contents[_TRANSFORM])  # some models take the size of their layers from it
    for kind in _classes_taking(set(options)):
        try:
            # The checkpoint holds the backbone. And its arguments must not make a constructor run another pickle.
            with (
                mock.patch.object(timm, "create_model", lambda *a, **k: create(*a, **k | {"pretrained": False})),
                mock.patch.dict(os.environ, TORCH_FORCE_WEIGHTS_ONLY_LOAD="1"),
            ):
                model = kind(**options, pre_processor=steps, evaluator=False, visualizer=False)
            model.on_load_checkpoint(contents)
            model.load_state_dict(contents["state_dict"])
            return model.float()
        except Exception as error:
            faults.append(f" {kind.__name__}: {str(error)[:300]}")
    raise ConversionError(
        f"No model of the installed anomalib fits {path}. Install the release that trained it, or convert its ONNX "
        f"export.{''.join(faults)}"
    )


def _classes_taking(names: set[str]) -> Iterator[Any]:
    models = importlib.import_module("anomalib.models")
    for kind in vars(models).values():
        is_model = isinstance(kind, type) and issubclass(kind, models.AnomalibModule)
        if is_model and inspect.signature(kind).parameters.keys() - _COMPONENTS - {"precision"} == names:
            yield kind
