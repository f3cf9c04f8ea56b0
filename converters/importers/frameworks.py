"""Telling which framework a module belongs to, and setting it up as that framework's own `predict` would."""

import importlib
import inspect
import sys
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn

from edgesdk.bundle.manifest import Family
from edgesdk.errors import ConversionError

_WRAPPERS = {"YOLO", "AutoBackend", "AutoShape", "autoShape", "DetectMultiBackend"}


def unwrap(module: nn.Module) -> nn.Module:
    """The network inside a framework's convenience classes."""
    while True:
        if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
            module = module.module
        elif type(module).__name__ in _WRAPPERS and isinstance(module.model, nn.Module):
            module = module.model
        else:
            return module


def head_of(module: nn.Module) -> Any:
    layers = getattr(module, "model", None)
    if isinstance(layers, nn.Sequential):
        return layers[-1]
    return module.detect if isinstance(getattr(module, "detect", None), nn.Module) else module


def prepare(module: nn.Module, nms_free: bool) -> Family | None:
    """Returns the module's family, or None where its code does not tell."""
    _fill_in_newer_attributes(module)
    packages = [cls.__module__.split(".") for cls in type(module).__mro__]
    if any(package[0] == "ultralytics" for package in packages):
        _prepare_ultralytics(module, nms_free)
        return "ultralytics-rt-detr" if type(head_of(module)).__name__ == "RTDETRDecoder" else "ultralytics"
    for package in packages:
        if package[:3] == ["torchvision", "models", "detection"]:
            raise ConversionError(
                f"{type(module).__name__} is a torchvision detector. It resizes frames and runs NMS inside, so its "
                "output has no fixed shape. For a one-stage one, such as RetinaNet, FCOS or SSD, wrap its backbone and "
                "head in a module that returns all boxes and scores, and state their form with --layout. A two-stage "
                "one, such as Faster R-CNN, cannot be converted."
            )
        if package[0] == "yolox":
            return "yolox"
        if package[0] == "yolov6":
            vars(module)["export"] = head_of(module).export = False
            return "yolov6"
        if package[-2:] == ["models", "yolo"]:
            _prepare_classic(head_of(module))
            if hasattr(head_of(module), "dfl"):
                head_of(module).shape = None
                return "yolov9"
            return _classic_family(sys.modules.get(".".join(package)))
    return "generic"


def _fill_in_newer_attributes(module: nn.Module) -> None:
    """A module pickled by an old torch lacks attributes that today's `forward` reads."""
    for layer in module.modules():
        if isinstance(layer, nn.Upsample):
            vars(layer).setdefault("recompute_scale_factor", None)
        elif isinstance(layer, nn.GELU):
            vars(layer).setdefault("approximate", "none")


def _prepare_ultralytics(module: Any, nms_free: bool) -> None:
    head = head_of(module)
    if getattr(head, "one2one_cv2", None) is not None:
        # Releases whose back end takes `end2end` predict with the NMS-free head only on request. Older ones always do.
        backend = importlib.import_module("ultralytics.nn.autobackend").AutoBackend
        if "end2end" in inspect.signature(backend.__init__).parameters:
            module.end2end = nms_free
    module.fuse(verbose=False)
    head.export, head.shape = False, None


def _prepare_classic(head: Any) -> None:
    head.export = head.inplace = False  # the decoded output, with no scatter in its trace
    if isinstance(getattr(head, "grid", None), list):
        head.grid = [torch.zeros(1)] * len(head.grid)  # cached in training, perhaps on a GPU
        # From YOLOv5 6.0, the head builds its anchor grids level by level; older checkpoints hold one tensor.
        if hasattr(head, "_make_grid") and "i" in inspect.signature(head._make_grid).parameters:
            vars(head).pop("anchor_grid", None)
            head._buffers.pop("anchor_grid", None)
            head.anchor_grid = [torch.zeros(1)] * len(head.grid)


def _classic_family(model_code: object) -> Family | None:
    """Forks mix the layers of YOLOv5 and YOLOv7, so ask the fork's own NMS how it scores a one-class box."""
    homes = (str(getattr(value, "__module__", "")) for value in getattr(model_code, "__dict__", {}).values())
    utilities = next((home for home in homes if home.endswith("utils.general")), "")
    suppress = getattr(sys.modules.get(utilities), "non_max_suppression", None)
    if suppress is None:
        return None
    if not hasattr(vars(sys.modules[utilities]).get("torchvision", torch), "__file__"):
        # A stand-in for the missing package, which only a checkpoint's child process has. One box needs no NMS.
        sys.modules[utilities].torchvision.ops = SimpleNamespace(nms=lambda boxes, *_: torch.arange(len(boxes)))
    objectness, class_score = 0.8, 0.5
    try:
        score = float(suppress(torch.tensor([[[50, 50, 20, 20, objectness, class_score]]]), 0.25, 0.45)[0][0, 4])
    except Exception:
        return None
    return "yolov7" if abs(score - objectness) < 1e-3 else "yolov5"
