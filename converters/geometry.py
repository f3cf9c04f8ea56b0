"""Choosing the network's input for a model and its frames."""

import logging
from collections.abc import Sequence

from edgesdk.bundle.manifest import Geometry
from edgesdk.converters.heads.maps import ends_in_map
from edgesdk.converters.heads.recognise import recognise_head
from edgesdk.converters.importers.families import DEFAULTS
from edgesdk.converters.importers.sizing import fit_geometry
from edgesdk.converters.importers.source import SourceModel, static_graph
from edgesdk.converters.inputs.samples import FrameSizes, size_range
from edgesdk.converters.stages import Given
from edgesdk.heads.grid import GridHead
from edgesdk.inference.letterbox import place
from edgesdk.inference.scale import seen_like
from edgesdk.inference.views import size_of
from edgesdk.limits import MAX_INPUT_SIDE
from edgesdk.system.arrays import Size, Window

logger = logging.getLogger(__name__)

# Every head of up to five levels runs at this size.
_TRIAL_SIZE = 256


def pictures_seen(sizes: FrameSizes, roi: Window | None, is_tiled: bool) -> list[tuple[Size, Size]]:
    """What the input has to hold, as `fit_geometry` takes it."""
    if is_tiled:
        return [(sizes.camera, sizes.camera)] if sizes.camera else []
    if roi is None:
        return [(size, size) for size in sizes.of_one_camera]
    region = size_of(roi)
    frames = [sizes.camera] if sizes.camera else sizes.data
    seen = [(region, seen_like(frame, region, size_range(sizes.data))) for frame in frames]
    return [*seen, *((crop, crop) for crop in sizes.data)] if sizes.are_crops_of(roi) else seen


def choose_geometry(
    trained: SourceModel, given: Given, imgsz: int, seen: Sequence[tuple[Size, Size]], is_tiled: bool, notes: list[str]
) -> Geometry:
    facts = trained.facts
    if facts.resizes_in_float and not (is_tiled or given.inputs.keys() & {"resize", "antialias"}):
        frames = {like for _, like in seen}
        if len(frames) == 1 and max(frame := frames.pop()) <= MAX_INPUT_SIDE:
            return Geometry(*frame, max(frame))
        notes.append(
            "The size of the camera's frames is not known, so they are resized in 8 bits. Scores may then differ from "
            "anomalib's by about 0.02. For its own scores, pass --frame WxH, or frames of one size as --data."
        )
        logger.warning("%s", notes[-1])
    defaults = DEFAULTS[given.family or facts.family or "generic"]
    if given.inputs.get("resize", defaults.resize) == "stretch":
        return Geometry(*facts.fixed_size or (imgsz, imgsz), imgsz)
    if facts.fixed_size is None:
        stride = facts.stride
        if not (stride or given.layout or defaults.layout):
            graph = static_graph(trained, _TRIAL_SIZE, _TRIAL_SIZE)
            trial = None if ends_in_map(graph, facts.task) else recognise_head(graph, defaults.pixels).head
            stride = max(level.stride for level in trial.levels) if isinstance(trial, GridHead) else None
        return fit_geometry(imgsz, stride or 0, seen)

    geometry = Geometry(*facts.fixed_size, imgsz)
    if seen:
        for size, like in seen:
            place(size, geometry, like)
        fitted = fit_geometry(imgsz, facts.stride or 0, seen)
        if fitted.width * fitted.height < geometry.width * geometry.height:
            notes.append(
                f"The ONNX file is fixed to {geometry.width}x{geometry.height}. The .pt file, or an export with "
                f"dynamic axes, would be fitted to {fitted.width}x{fitted.height} and run faster."
            )
    return geometry
