"""The sizes past which input is refused."""

from edgesdk.errors import FrameError

# OpenCV's decoders stop at the same two figures, from the header alone.
MAX_FRAME_PIXELS = 1 << 30
MAX_FRAME_SIDE = 1 << 20

MAX_INPUT_SIDE = 8192
MAX_BUNDLE_BYTES = 1 << 31
MAX_MANIFEST_BYTES = 1 << 24


def check_frame_size(width: int, height: int) -> None:
    if width * height > MAX_FRAME_PIXELS or max(width, height) > MAX_FRAME_SIDE:
        raise FrameError(
            f"A frame of {width}x{height} is beyond the limit of {MAX_FRAME_PIXELS:,} pixels and {MAX_FRAME_SIDE:,} "
            "a side. Split it into smaller frames."
        )
