"""Loading a checkpoint that pickles whole modules, without letting the pickle run anything."""

import argparse
import collections
import contextlib
import pathlib
import sys
import types
import zipfile
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import nn

from edgesdk.converters.importers.fork_code import ForkCode
from edgesdk.errors import ConversionError, reported_as

# Importing runs code too, so a pickle may name only these packages and those in the source folder.
_MODEL_PACKAGES = {"edgesdk", "einops", "mmcv", "mmdet", "timm", "torch", "torchvision", "ultralytics", "yolov5"}
_PLAIN_TYPES = (dict, float, frozenset, int, list, range, slice, tuple)
# Where Ultralytics 8.0.0 to 8.0.135 kept its settings and losses; and anomalib, whose weights are plain tensors.
_ONLY_SETTINGS = ("ultralytics.yolo.utils.", "anomalib.")
_FUNCTION_MODULES = {"torch.nn.functional", "torch._C._nn"}


class _Inert:
    """Takes the place of a class that is no layer, such as a loss or a settings object. It only holds state."""

    def __init__(self, *arguments: object) -> None:
        self.value = arguments[0] if arguments else None  # as a member of an enum has it


def _bound_forward(layer: object, name: str) -> object:
    """`self.forward = self.forward_fuse`, and YOLOv5-seg's `Detect.forward`, are pickled as calls to getattr."""
    is_layer = issubclass(layer if isinstance(layer, type) else type(layer), nn.Module)
    if not is_layer or "forward" not in name or name.startswith("__"):
        raise ConversionError(f"Refused: the checkpoint asks for the attribute {name!r} of a {type(layer).__name__}.")
    return getattr(layer, name)


def _plain_type(name: str) -> type:
    """With dill installed, a checkpoint asks for built-in types by name. Only those of plain data are given."""
    for kind in (*_PLAIN_TYPES, set):
        if kind.__name__ == name:
            return kind
    raise ConversionError(f"Refused: the checkpoint asks for the type {name!r}, which is not plain data.")


def _refuse_construction(layer: nn.Module, *arguments: object) -> None:
    raise ConversionError(f"Refused: the checkpoint calls {type(layer).__name__}, and a saved layer is never called.")


def _plain_data() -> dict[str, Any]:
    allowed: dict[str, Any] = {
        "argparse.Namespace": argparse.Namespace,
        "builtins.getattr": _bound_forward,
        "collections.defaultdict": collections.defaultdict,
        "dill._dill._load_type": _plain_type,
        "numpy.dtype": np.dtype,
        "numpy.ndarray": np.ndarray,
        "types.SimpleNamespace": types.SimpleNamespace,
    }
    allowed |= {f"builtins.{kind.__name__}": kind for kind in _PLAIN_TYPES}
    allowed |= {f"datetime.{name}": _Inert for name in ("date", "datetime", "timedelta")}
    for module in ("numpy.core.multiarray", "numpy._core.multiarray"):
        allowed[f"{module}.scalar"] = np.float64().__reduce__()[0]
        allowed[f"{module}._reconstruct"] = np.empty(0).__reduce__()[0]
    # A path of the other operating system can be made only as a pure one.
    for module in ("pathlib", "pathlib._local"):
        for pure in (pathlib.PurePosixPath, pathlib.PureWindowsPath):
            allowed[f"{module}.{pure.__name__}"] = allowed[f"{module}.{pure.__name__.removeprefix('Pure')}"] = pure
    return allowed


def load_checkpoint(path: pathlib.Path, code: ForkCode) -> object:
    plain = _plain_data()
    named = sorted(_named_globals(path))
    classes = [name for name in named if name not in plain]
    _check_before_importing(classes, code, path)
    found = {name: _find(name, code) for name in classes}
    if missing := [name for name, value in found.items() if value is None]:
        raise ConversionError(_missing_code(missing, code, path))
    allowed = {name: plain[name] for name in named if name in plain}
    allowed |= {name: _vetted(name, value, path) for name, value in found.items()}

    with contextlib.ExitStack() as stack:
        entries = [(value, name) for name, value in allowed.items()]
        dtypes = [type(np.dtype(letter)) for letter in "?bBhHiIlLqQefdU"]
        stack.enter_context(torch.serialization.safe_globals([*entries, *dtypes]))
        # Unpickling a layer does not construct it. A constructor could load another pickle, unchecked.
        for layer in {value for value in allowed.values() if isinstance(value, type) and issubclass(value, nn.Module)}:
            stack.enter_context(mock.patch.object(layer, "__init__", _refuse_construction))
        with reported_as(ConversionError, f"Cannot load {path}"):
            return torch.load(path, map_location="cpu", weights_only=True)


def _named_globals(path: pathlib.Path) -> list[str]:
    if not zipfile.is_zipfile(path):
        raise ConversionError(
            f"Refused: {path} is not a checkpoint in the zip format of PyTorch 1.6 and later. It may be cut short, "
            "a bare pickle or a Git LFS pointer. Copy it again, or save it again with torch.save."
        )
    with reported_as(ConversionError, f"{path} is not a checkpoint that training wrote"):
        return torch.serialization.get_unsafe_globals_in_checkpoint(path)


def _find(name: str, code: ForkCode) -> object | None:
    if name.startswith(_ONLY_SETTINGS):
        return _Inert
    return code.find(*name.rsplit(".", 1)) if _may_import(name, code) else None


def _may_import(name: str, code: ForkCode) -> bool:
    package = name.partition(".")[0]
    return package in _MODEL_PACKAGES or code.provides(package)


def _check_before_importing(names: list[str], code: ForkCode, path: pathlib.Path) -> None:
    for name in names:
        package = name.partition(".")[0]
        if package != "__main__" and (package in sys.stdlib_module_names or package == "numpy" or ".__" in name):
            raise ConversionError(_not_a_layer(name, path))


def _vetted(name: str, value: object, path: pathlib.Path) -> object:
    if isinstance(value, type):
        return value if issubclass(value, nn.Module) else _Inert
    if name.rpartition(".")[0] in _FUNCTION_MODULES and getattr(value, "__module__", None) in _FUNCTION_MODULES:
        return value  # an activation kept as an attribute
    raise ConversionError(_not_a_layer(name, path))


def _not_a_layer(name: str, path: pathlib.Path) -> str:
    name = name.replace("posix.", "os.").replace("nt.system", "os.system")
    return f"Refused: {path} names {name}, which is neither a layer nor plain data. Loading it could run anything."


def _missing_code(names: list[str], code: ForkCode, path: pathlib.Path) -> str:
    packages = {name.partition(".")[0] for name in names}
    if "__main__" in packages:
        advice = (
            "Those under __main__ were defined in the script that trained it, and loading them would run that script. "
            "In that script, load the checkpoint and pass the module to edgesdk.convert. Or move the classes to a file "
            "of their own, save the model again, and pass that file's folder as --source."
        )
    elif code.folder is not None:
        advice = f"They are not in {code.folder}: --source must be the fork that trained it, at that version."
    elif packages <= _MODEL_PACKAGES:
        advice = f"Run: pip install --upgrade {' '.join(sorted(packages))}. For a fork of it, pass --source FOLDER."
    else:
        advice = "Pass the folder of the code that trained it as --source."
    return f"{path} needs code that is missing: {', '.join(names)}. {advice}"
