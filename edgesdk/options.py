"""Checking the options that callers pass."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from edgesdk.errors import OptionError
from edgesdk.limits import MAX_FRAME_SIDE
from edgesdk.manifest import Rules, Share

FrameSide = Annotated[int, msgspec.Meta(ge=1, le=MAX_FRAME_SIDE)]
Conf = float | Sequence[float] | Mapping[str, float]
"""One threshold, one for each class in order, or some by class name."""


def checked(name: str, value: object, kind: Any) -> Any:
    """The value as `kind`, which may carry bounds."""
    try:
        return msgspec.convert(value.tolist() if isinstance(value, np.generic | np.ndarray) else value, kind)
    except msgspec.ValidationError as error:
        choices = [repr(choice) for choice in getattr(kind, "__args__", ()) if isinstance(choice, str)]
        reason = f"choose {', '.join(choices)}" if choices else str(error).replace("`", "").lower()
        raise OptionError(f"{name}={value!r} is not valid: {reason}.") from None


def checked_size(frame: tuple[int, int] | str) -> tuple[int, int]:
    if isinstance(frame, str):
        match = re.fullmatch(r"\s*(\d+)\s*[x\u00d7*,]\s*(\d+)\s*", frame, re.IGNORECASE)
        if not match:
            raise OptionError(f"frame={frame!r} is not valid: give the width and height, as in 2048x1000.")
        frame = int(match[1]), int(match[2])
    size: tuple[int, int] = checked("frame", frame, tuple[FrameSide, FrameSide])
    return size


def checked_report(path: Path) -> Path:
    """The suffix keeps a report from replacing a model, a bundle or a label file."""
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise OptionError(f"The report cannot be written to {path}. Name a file such as report.html.")
    return path


def override_rules(rules: Rules, **options: object) -> Rules:
    """The rules with each option that is not None in place of its default."""
    unknown = options.keys() - Rules.__annotations__.keys()
    if unknown:
        raise OptionError(f"Unknown detection rules: {', '.join(sorted(unknown))}.")
    given = {
        name: checked(name, value, Rules.__annotations__[name]) for name, value in options.items() if value is not None
    }
    return msgspec.structs.replace(rules, **given)


def class_thresholds(conf: Conf, names: Sequence[str], default: NDArray[np.float32] | float) -> NDArray[np.float32]:
    if isinstance(conf, Mapping):
        thresholds = np.full(len(names), default, np.float32)
        for name, threshold in conf.items():
            if name not in names:
                raise OptionError(f"conf names the class {name!r}, but the classes are {', '.join(names)}.")
            thresholds[[known == name for known in names]] = checked(f"conf[{name!r}]", threshold, Share)
        return thresholds
    if not np.ndim(conf):
        return np.array([checked("conf", conf, Share)] * len(names), np.float32)
    each = checked("conf", conf, list[Any])
    if len(each) != len(names):
        raise OptionError(f"conf has {len(each)} thresholds for {len(names)} classes.")
    return np.array([checked("conf", threshold, Share) for threshold in each], np.float32)
