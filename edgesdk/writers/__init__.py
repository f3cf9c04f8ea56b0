"""Results as files: CSV, COCO, YOLO labels, pictures and videos. `docs/streams.md` describes them."""

from edgesdk.writers.frames import frame_writer
from edgesdk.writers.keeper import Keeper
from edgesdk.writers.strips import strip_writer

__all__ = ["Keeper", "frame_writer", "strip_writer"]
