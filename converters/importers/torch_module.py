"""A PyTorch module in this process."""

import copy
from collections.abc import Mapping
from typing import Any

import msgspec
import onnx_ir as ir
import torch
from torch import nn

from edgesdk.bundle.manifest import Family
from edgesdk.bundle.probe import probe_pixels
from edgesdk.converters.importers.frameworks import head_of, prepare, unwrap
from edgesdk.converters.importers.replacement import Hook
from edgesdk.converters.importers.source import Facts, SourceModel, class_names, long_side
from edgesdk.converters.importers.swapping import check_swaps, swap_layers
from edgesdk.converters.importers.tracing import answer_of, export_onnx, first_misexported
from edgesdk.converters.importers.unused_weights import unused_layers
from edgesdk.converters.inputs.pixels import source_tensor
from edgesdk.errors import ConversionError, reported_as
from edgesdk.system.arrays import Floats


class TorchModule(SourceModel):
    def __init__(
        self, module: nn.Module, nms_free: bool = False, replace: Hook | None = None, family: Family | None = None
    ) -> None:
        """Takes the module over, and changes it."""
        self.module = module.cpu().float().eval()
        own_family = prepare(self.module, nms_free)
        self._family = family or own_family
        self._exportable, self._swapped = swap_layers(self.module, replace) if replace else (self.module, [])
        first_convolution = next((layer for layer in module.modules() if isinstance(layer, nn.Conv2d)), None)
        arguments = getattr(module, "args", None)
        arguments = arguments if isinstance(arguments, Mapping) else getattr(arguments, "__dict__", {})
        stride: Any = getattr(module, "stride", None)
        timm_config = getattr(module, "pretrained_cfg", None) or {}
        self.facts = Facts(
            family=own_family,
            # Early YOLOX releases, and forks of them, normalise their pixels.
            knows_input=own_family not in ("generic", "yolox") or type(module).__module__.startswith("edgesdk.zoo."),
            names=class_names(getattr(module, "names", None) or timm_config.get("label_names")),
            imgsz=long_side(getattr(module, "imgsz", None) or arguments.get("imgsz")),
            stride=None if stride is None or "detr" in (own_family or "") else int(torch.as_tensor(stride).max()),
            # Space-to-depth ahead of the first convolution makes one channel four.
            channels=1 if first_convolution is not None and first_convolution.in_channels in (1, 4) else 3,
            task="" if own_family == "generic" else type(head_of(module)).__name__,
            rules=dict(getattr(module, "detection_rules", {})),
            crop_rules=dict(getattr(module, "crop_rules", None) or _timm_crop_rules(timm_config)),
        )
        self.facts = msgspec.structs.replace(self.facts, **getattr(module, "recorded_facts", {}))
        if isinstance(second_stage := getattr(module, "second_stage", None), nn.Module):
            self.second_stage = TorchModule(second_stage, replace=replace)

    @classmethod
    def copy_of(
        cls, model: object, nms_free: bool = False, replace: Hook | None = None, family: Family | None = None
    ) -> "TorchModule":
        """Leaves the caller's module as it is."""
        if not isinstance(model, nn.Module):
            what = "a state_dict, which is weights with no network" if isinstance(model, Mapping) else repr(type(model))
            raise ConversionError(f"Got {what}. Give an nn.Module, or the path of a .pt, .safetensors or .onnx file.")
        with reported_as(ConversionError, "Cannot copy the module"):
            return cls(copy.deepcopy(unwrap(model)), nms_free, replace, family)

    def export(self, width: int, height: int, batch: int = 1) -> ir.Model:
        image = self._example((batch, 3, height, width))
        swaps = check_swaps(self.module, self._exportable, self._swapped, image) if self._swapped else []
        model, substitutions = export_onnx(self._exportable, image, self._family)
        self.unused_weights = unused_layers(self.module, image)
        self.substitutions = [*swaps, *substitutions]
        return model

    def first_misexported(self, tensor: Floats) -> str | None:
        example = self._example((1, 3, *tensor.shape[2:]))
        return first_misexported(self.module, self._exportable, example, torch.tensor(tensor))

    def run(self, tensor: Floats) -> list[Floats]:
        return [output.numpy() for output in answer_of(self.module, torch.tensor(tensor), self._family)]

    def _example(self, shape: tuple[int, ...]) -> torch.Tensor:
        return torch.tensor(source_tensor(probe_pixels(shape), self.facts.channels))


def _timm_crop_rules(config: Mapping[str, Any]) -> dict[str, Any]:
    """timm's own evaluation transform keeps the central `crop_pct` of a picture."""
    if not config:
        return {}
    return {
        "size": config["input_size"][-1],
        "margin": ((config.get("crop_pct") or 0.875) - 1) / 2,
        "resize": {"squash": "stretch", "border": "letterbox"}.get(config.get("crop_mode", ""), "center"),
        "mean": config["mean"],
        "std": config["std"],
    }
