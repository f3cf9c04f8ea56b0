"""Checking the options that callers pass."""

import re
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import msgspec
import numpy as np
from msgspec import Meta

from edgesdk.errors import OptionError
from edgesdk.limits import MAX_FRAME_SIDE, MAX_INPUT_SIDE

Positive = Annotated[float, Meta(gt=0)]
Count = Annotated[int, Meta(ge=1)]
Pixel = Annotated[int, Meta(ge=0)]
Side = Annotated[int, Meta(ge=1, le=MAX_INPUT_SIDE)]
Share = Annotated[float, Meta(ge=0, le=1)]
BitDepth = Annotated[int, Meta(ge=8, le=16)]
FrameSide = Annotated[int, Meta(ge=1, le=MAX_FRAME_SIDE)]


def checked(name: str, value: object, kind: Any) -> Any:
    """The value as `kind`, which may carry bounds."""
    try:
        return msgspec.convert(value.tolist() if isinstance(value, np.generic | np.ndarray) else value, kind)
    except msgspec.ValidationError as error:
        bare = get_args(kind)[0] if get_origin(kind) is Annotated else kind
        choices = [repr(choice) for choice in get_args(bare) if isinstance(choice, str)]
        reason = f"choose {', '.join(choices)}" if choices else str(error).replace("`", "").lower()
        raise OptionError(f"{name}={value!r} is not valid: {reason}.") from None


def checked_size(frame: tuple[int, int] | str, name: str = "frame") -> tuple[int, int]:
    if isinstance(frame, str):
        match = re.fullmatch(r"\s*(\d+)\s*[x\u00d7*,]\s*(\d+)\s*", frame, re.IGNORECASE)
        if not match:
            raise OptionError(f"{name}={frame!r} is not valid: give the width and height, as in 2048x1000.")
        frame = int(match[1]), int(match[2])
    size: tuple[int, int] = checked(name, frame, tuple[FrameSide, FrameSide])
    return size


def checked_report(path: Path) -> Path:
    """The suffix keeps a report from replacing a model, a bundle or a label file."""
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise OptionError(f"The report cannot be written to {path}. Name a file such as report.html.")
    return path
