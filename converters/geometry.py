"""Choosing the network's input for a model and its frames."""

from edgesdk.bundle.manifest import Geometry
from edgesdk.converters.heads.recognise import recognise_head
from edgesdk.converters.importers.families import DEFAULTS
from edgesdk.converters.importers.sizing import fit_geometry
from edgesdk.converters.importers.source import SourceModel, static_graph
from edgesdk.converters.stages import Given
from edgesdk.heads.grid import GridHead
from edgesdk.inference.letterbox import place
from edgesdk.system.arrays import Size

# Every head of up to five levels runs at this size.
_TRIAL_SIZE = 256


def choose_geometry(
    trained: SourceModel, given: Given, imgsz: int, frame: Size | None, bit_depth: int | None, notes: list[str]
) -> Geometry:
    facts = trained.facts
    defaults = DEFAULTS[given.family or facts.family or "generic"]
    if given.inputs.get("resize", defaults.resize) == "stretch":
        return Geometry(*facts.fixed_size or (imgsz, imgsz), imgsz, bit_depth=bit_depth)
    if facts.fixed_size is None:
        stride = facts.stride
        if not (stride or given.layout or defaults.layout):
            trial = recognise_head(static_graph(trained, _TRIAL_SIZE, _TRIAL_SIZE), defaults.pixels).head
            stride = max(level.stride for level in trial.levels) if isinstance(trial, GridHead) else None
        return fit_geometry(imgsz, stride or 0, frame, bit_depth)

    geometry = Geometry(*facts.fixed_size, imgsz, bit_depth=bit_depth)
    if frame is not None:
        place(frame, geometry)
        fitted = fit_geometry(imgsz, facts.stride or 0, frame, bit_depth)
        if fitted.width * fitted.height < geometry.width * geometry.height:
            notes.append(
                f"The ONNX file is fixed to {geometry.width}x{geometry.height}. The .pt file, or an export with "
                f"dynamic axes, would be fitted to {fitted.width}x{fitted.height} and run faster."
            )
    return geometry
