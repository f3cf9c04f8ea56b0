"""Verified, fast deployment of defect detectors."""

import importlib
from typing import TYPE_CHECKING

from edgesdk._version import __version__
from edgesdk.errors import (
    BackendError,
    BundleError,
    ConversionError,
    DatasetError,
    DroppedFrameError,
    EdgeSDKError,
    ExposureError,
    FrameError,
    InferenceError,
    MissingExtraError,
    OptionError,
    SelfCheckError,
    SourceError,
    VerificationError,
)

__all__ = [
    "BackendError",
    "BundleError",
    "ConversionError",
    "DatasetError",
    "Detection",
    "Detections",
    "Detector",
    "DroppedFrameError",
    "EdgeSDKError",
    "ExposureError",
    "FrameError",
    "InferenceError",
    "LostRows",
    "MissingExtraError",
    "OptionError",
    "SelfCheckError",
    "SourceError",
    "StreamResult",
    "StripPart",
    "Tagged",
    "VerificationError",
    "__version__",
]

# Imported on first use: the device has no onnx, and the command must take Ctrl-C while NumPy loads.
_HOMES = {
    "configure": "converters.station",
    "convert": "converters.pipeline",
    "Detection": "detections",
    "Detections": "detections",
    "Detector": "detector",
    "StreamResult": "streams.results",
    "Tagged": "streams.results",
    "LostRows": "inference.strip.parts",
    "StripPart": "inference.strip.parts",
}

if TYPE_CHECKING:
    from edgesdk.converters.pipeline import convert as convert
    from edgesdk.converters.station import configure as configure
    from edgesdk.detections import Detection, Detections
    from edgesdk.detector import Detector
    from edgesdk.inference.strip.parts import LostRows, StripPart
    from edgesdk.streams.results import StreamResult, Tagged
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        try:
            globals()[name] = getattr(importlib.import_module(f"edgesdk.{_HOMES[name]}"), name)
        except ModuleNotFoundError as error:
            if name == "convert":
                raise MissingExtraError.needing("convert", error) from error
            raise
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
