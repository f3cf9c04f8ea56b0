"""Refusing the options of `convert` that would have no effect."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from edgesdk.errors import OptionError
from edgesdk.heads.rules import Rules


def check_code_options(models: Sequence[object], source: object, replace: object) -> None:
    """`models` are the detector and any classifier, as they were given."""
    kinds = {Path(each).suffix.lower() if isinstance(each, str | os.PathLike) else "module" for each in models}
    if source is not None and kinds <= {".onnx", ".safetensors", "module"}:
        raise OptionError("--source has no effect here: only a .pt checkpoint needs its code. Leave it out.")
    if replace is not None and kinds == {".onnx"}:
        raise OptionError(
            "--replace has no effect on an ONNX file, which has no modules. Leave it out, or convert the checkpoint."
        )


def check_nms_options(rules: Rules, given: Mapping[str, object], is_tiled: bool) -> None:
    """`rules` are those in force. With tiles, `agnostic` also says which pieces are joined at a seam."""
    unused = ["--iou"] if given.get("iou") is not None else []
    if unused and rules.nms == "soft-gaussian":
        raise OptionError("--iou has no effect with --nms soft-gaussian, which has no threshold. Leave it out.")
    if given.get("agnostic") and not is_tiled:
        unused.append("--agnostic")
    if unused and rules.nms == "none":
        raise OptionError(
            f"{' and '.join(unused)} would have no effect, because this bundle would run no NMS. "
            "To suppress overlapping boxes, pass --nms greedy too."
        )


def check_pixel_options(channels: int, given: Mapping[str, object]) -> None:
    if channels == 1 and "channels" in given:
        raise OptionError("--channels has no effect on this model, which takes one grey channel. Leave it out.")
