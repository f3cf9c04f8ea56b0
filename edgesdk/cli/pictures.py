"""The results of `predict` drawn on their frames: a picture for each image, a video for each video or camera."""

import contextlib
import errno
import os
import re
import shutil
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from edgesdk.cli.destinations import Destinations, Places, number_in_source
from edgesdk.cli.inputs import Input
from edgesdk.cli.records import Writer
from edgesdk.images import write_image
from edgesdk.streams.results import StreamResult
from edgesdk.system.arrays import Array
from edgesdk.system.files import partial_beside

_USUAL_FPS = 25
_WRITABLE = (".bmp", ".dib", ".jpe", ".jpeg", ".jpg", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp")


def picture_places(folder: Path, destinations: Destinations) -> Places:
    def rename(source: Input, name: Path) -> Path:
        if not isinstance(source, Path):
            return name.with_suffix(".mp4")
        return name if name.suffix.lower() in _WRITABLE else Path(f"{name}.png")

    return destinations.in_folder(folder, rename, ".png")


@contextlib.contextmanager
def picture_writer(places: Places, workers: int) -> Iterator[Writer]:
    videos: dict[Input, _Video] = {}
    encoding: deque[Future[None]] = deque()
    with ThreadPoolExecutor(workers) as pool, contextlib.ExitStack() as current_video:

        def write(source: Input, result: StreamResult) -> None:
            if result.error:
                if source in videos:
                    videos[source].missed += 1 + result.dropped
                return
            if isinstance(source, Path):
                encoding.append(pool.submit(lambda: write_image(places.of(source, result), result.draw())))
                if len(encoding) > workers:
                    encoding.popleft().result()
                return
            if source not in videos:
                current_video.close()
                videos.clear()
                videos[source] = current_video.enter_context(_video(places.files[source], result))
            videos[source].write(result)

        yield write
        for picture in encoding:
            picture.result()


@contextlib.contextmanager
def crop_writer(places: Places) -> Iterator[Writer]:
    """A folder for each input, with files that are named by the frame's number and by the defect's place in it."""

    def write(source: Input, result: StreamResult) -> None:
        if not result.error:
            write_crops(
                places.folders[source],
                f"{number_in_source(source, result) or 0:06d}",
                result.crops(),
                result.detections.class_name.tolist(),
            )

    yield write


def write_crops(folder: Path, prefix: str, crops: Sequence[Array], names: Sequence[str]) -> list[Path]:
    plain = (re.sub(r"[^\w-]+", "_", name)[:40] for name in names)  # a class name must not become a path
    files = [folder / f"{prefix}-{place}-{name}.png" for place, name in enumerate(plain)]
    for file, crop in zip(files, crops, strict=True):
        write_image(file, crop)
    return files


class _Video:
    def __init__(self, path: Path, first: StreamResult) -> None:
        import cv2

        self.path, self._size = path, first.detections.frame_size
        self.count = self.missed = 0
        # MPEG-4, since the OpenCV wheels have no H.264 encoder.
        codec, fps = cv2.VideoWriter.fourcc(*"mp4v"), round(first.fps or _USUAL_FPS, 2)
        self.writer = cv2.VideoWriter(str(path.absolute()), codec, fps, self._size)

    def write(self, result: StreamResult) -> None:
        import cv2

        from edgesdk.images.drawing import draw_notice

        # A camera may come back at another size, and the writer would skip such frames.
        picture = np.asarray(cv2.resize(result.draw(), self._size), np.uint8)
        if missed := self.missed + result.dropped:
            draw_notice(picture, f"{missed} not inspected before this frame")
        self.writer.write(picture)
        self.count, self.missed = self.count + 1, 0
        if not shutil.disk_usage(self.path.parent).free:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self.path.parent))


@contextlib.contextmanager
def _video(path: Path, first: StreamResult) -> Iterator[_Video]:
    """OpenCV reports no failure to write. So the video gets its name only after it has been read back."""
    import cv2

    video = _Video(partial_beside(path, ".mp4"), first)
    if not video.writer.isOpened():
        video.path.unlink(missing_ok=True)
        raise OSError("OpenCV cannot write a {}x{} video to {}.".format(*first.detections.frame_size, path))
    try:
        yield video
    finally:
        video.writer.release()
        stated = cv2.VideoCapture(str(video.path.absolute())).get(cv2.CAP_PROP_FRAME_COUNT) if video.count else None
        # The last frame may have been written just as a signal came.
        if stated not in (video.count, video.count + 1):
            video.path.unlink(missing_ok=True)
            raise OSError(f"Cannot write the video {path}. Check that the disk is not full.")
        video.path.replace(path)
