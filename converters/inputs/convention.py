"""How a model's frames are prepared: what the user states, over what the model records, over its family's way."""

from collections.abc import Mapping
from typing import Any

import msgspec

from edgesdk.bundle.manifest import Geometry, PixelFormat
from edgesdk.options import checked

_OF_GEOMETRY = ("resize", "antialias")


def checked_inputs(given: Mapping[str, object]) -> dict[str, Any]:
    """Those that are not None. Their names are those of the options of `convert`."""
    kinds = PixelFormat.__annotations__ | Geometry.__annotations__
    return {name: checked(name, value, kinds[name]) for name, value in given.items() if value is not None}


def with_inputs(geometry: Geometry, pixels: PixelFormat, inputs: Mapping[str, Any]) -> tuple[Geometry, PixelFormat]:
    of_geometry = {name: value for name, value in inputs.items() if name in _OF_GEOMETRY}
    of_pixels = {name: value for name, value in inputs.items() if name not in _OF_GEOMETRY}
    return msgspec.structs.replace(geometry, **of_geometry), msgspec.structs.replace(pixels, **of_pixels)
