"""Refusing the options of `convert` that would have no effect."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from edgesdk.errors import OptionError


def check_code_options(models: Sequence[object], source: object, replace: object) -> None:
    """`models` are the detector and any classifier, as they were given."""
    kinds = {Path(each).suffix.lower() if isinstance(each, str | os.PathLike) else "module" for each in models}
    if source is not None and kinds <= {".onnx", ".safetensors", "module"}:
        raise OptionError("--source has no effect here: only a .pt checkpoint needs its code. Leave it out.")
    if replace is not None and kinds == {".onnx"}:
        raise OptionError(
            "--replace has no effect on an ONNX file, which has no modules. Leave it out, or convert the checkpoint."
        )


def check_pixel_options(channels: int, given: Mapping[str, object]) -> None:
    if channels == 1 and "channels" in given:
        raise OptionError("--channels has no effect on this model, which takes one grey channel. Leave it out.")
