"""Every error that a user can cause. Each message says what to do about it."""

import contextlib
import platform
from collections.abc import Iterator


class EdgeSDKError(Exception):
    """Base of all edgesdk errors."""


class OptionError(EdgeSDKError, ValueError):
    """An argument is missing, out of range or in conflict with another."""


class FrameError(EdgeSDKError, ValueError):
    """A frame or image file cannot be inspected as it is."""


class ExposureError(FrameError):
    """A frame is dark, flat, blurred, noisy or incomplete, unlike those that the bundle was converted with."""


class SourceError(EdgeSDKError):
    """A camera, stream or video cannot be opened, has stopped, or is incomplete."""


class DroppedFrameError(SourceError):
    """A live source lost frames, and the caller asked to be stopped by that."""


class DatasetError(EdgeSDKError):
    """A folder of frames or a labelled set cannot be read as its author meant."""


class BundleError(EdgeSDKError):
    """A bundle is missing, damaged or of an unknown format."""


class BackendError(EdgeSDKError):
    """A back end, device or precision is not available, or cannot compile the graph."""


class UnsupportedGraphError(BackendError):
    """A back end works here, but has no kernel for some part of this graph."""


class InferenceError(EdgeSDKError):
    """The network did not produce a usable answer."""


class SelfCheckError(InferenceError):
    """The compiled model does not reproduce the outputs recorded in its bundle."""


class ConversionError(EdgeSDKError):
    """A model cannot be turned into a bundle."""


class VerificationError(ConversionError):
    """The converted model disagrees with its source."""


class MissingExtraError(EdgeSDKError, ImportError):
    """A feature needs packages that this install does not have."""

    @classmethod
    def needing(cls, extra: str, cause: ImportError) -> "MissingExtraError":
        return cls(f"{cause}. Install edgesdk with its [{extra}] extra: pip install '.[{extra}]' in its source folder.")


def install_command(package: str) -> str:
    """On a Jetson, a package that brought NumPy 2 along would stop JetPack's OpenCV from loading."""
    if "tegra" not in platform.release():
        return f"pip install {package}"
    requirement = "onnxruntime<1.21" if package == "onnxruntime" else package
    return f"pip install '{requirement}' 'numpy<2'"


@contextlib.contextmanager
def reported_as(kind: type[EdgeSDKError], failure: str) -> Iterator[None]:
    """Turn whatever another library raises into one of our errors."""
    try:
        yield
    except EdgeSDKError:
        raise
    except Exception as error:
        raise kind(f"{failure}: {str(error).strip()}") from error
