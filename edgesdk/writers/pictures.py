"""Results drawn on their frames: a picture for each image, a video for each video or camera."""

import contextlib
import errno
import os
import shutil
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from edgesdk.images import write_image
from edgesdk.judged import Judged
from edgesdk.streams.results import StreamResult
from edgesdk.system.arrays import Array
from edgesdk.system.files import partial_beside, plain_name
from edgesdk.writers.destinations import Entry, Input, Places, Writer

_USUAL_FPS = 25


@contextlib.contextmanager
def picture_writer(places: Places, workers: int) -> Iterator[Writer]:
    video: dict[Input, Callable[[StreamResult], None]] = {}
    encoding: deque[Future[None]] = deque()
    with ThreadPoolExecutor(workers) as pool, contextlib.ExitStack() as open_video:

        def write(entry: Entry) -> None:
            source, result = entry.source, entry.result
            if result.error and source not in video:
                return
            if isinstance(source, Path):
                encoding.append(pool.submit(lambda: write_image(places.of(entry), result.draw())))
                if len(encoding) > workers:
                    encoding.popleft().result()
                return
            if source not in video:
                open_video.close()
                video.clear()
                video[source] = open_video.enter_context(_video(places.files[source], result))
            video[source](result)

        yield write
        for picture in encoding:
            picture.result()


@contextlib.contextmanager
def crop_writer(places: Places) -> Iterator[Writer]:
    """A folder for each input, with files that are named by the frame's number and by the defect's place in it."""

    def write(entry: Entry) -> None:
        if not entry.result.error:
            write_crops(places.folders[entry.source], entry.number or 0, entry.result)

    yield write


def write_crops(folder: Path, number: int, result: Judged) -> list[Path]:
    plain = map(plain_name, result.detections.class_name.tolist())
    files = [folder / f"{number:06d}-{place}-{name}.png" for place, name in enumerate(plain)]
    for file, crop in zip(files, result.crops(), strict=True):
        write_image(file, crop)
    return files


@contextlib.contextmanager
def _video(path: Path, first: StreamResult) -> Iterator[Callable[[StreamResult], None]]:
    """OpenCV reports no failure to write. So the video gets its name only after it has been read back."""
    import cv2

    from edgesdk.images.drawing import draw_notice

    partial, size = partial_beside(path.absolute(), ".mp4"), first.detections.frame_size
    # MPEG-4, since the OpenCV wheels have no H.264 encoder.
    video = cv2.VideoWriter(str(partial), cv2.VideoWriter.fourcc(*"mp4v"), round(first.fps or _USUAL_FPS, 2), size)
    if not video.isOpened():
        partial.unlink(missing_ok=True)
        raise OSError(f"OpenCV cannot write a {size[0]}x{size[1]} video to {path}.")
    count = missed = 0

    def write(result: StreamResult) -> None:
        nonlocal count, missed
        missed += result.dropped
        if result.error:
            missed += 1
            return
        # A camera may come back at another size, and the writer would skip such frames.
        picture: Array = cv2.resize(result.draw(), size)
        if missed:
            draw_notice(picture, f"{missed} not inspected before this frame")
        video.write(picture)
        count, missed = count + 1, 0
        if not shutil.disk_usage(path.parent).free:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path.parent))

    try:
        yield write
    finally:
        video.release()
        stated = cv2.VideoCapture(str(partial)).get(cv2.CAP_PROP_FRAME_COUNT) if count else None
        # The last frame may have been written just as a signal came.
        if stated not in (count, count + 1):
            partial.unlink(missing_ok=True)
            raise OSError(f"Cannot write the video {path}. Check that the disk is not full.")
        partial.replace(path)
