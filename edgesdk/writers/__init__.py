"""Results as files: CSV, COCO, YOLO labels, pictures and videos. `docs/streams.md` describes them."""

from edgesdk.writers.frames import frame_writer
from edgesdk.writers.strips import strip_writer

__all__ = ["frame_writer", "strip_writer"]
