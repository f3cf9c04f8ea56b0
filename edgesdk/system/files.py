"""Finding files, and writing them so that a crash or a second writer never leaves half of one."""

import contextlib
import functools
import os
import re
import sys
import time
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Literal

from edgesdk.system.processes import is_running, process_space

_HELD_SECONDS = 2
_PARTIAL = re.compile(r"\.edgesdk-(?P<space>[0-9a-f]{8})-(?P<process>\d{1,10})-[0-9a-f]{8}\.partial(\.mp4)?")
# Whether a process of another machine or container still runs cannot be asked, so its file goes only after a week.
_ABANDONED_SECONDS = 7 * 24 * 3600


def partial_beside(path: Path, suffix: Literal["", ".mp4"] = "") -> Path:
    """A hidden name under which to write a file. It says which process writes, so that a leftover can be told."""
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_leftovers(path.parent.absolute())
    # Not tempfile: its files are private to the user, and bundles are read by service accounts.
    return path.with_name(f".edgesdk-{process_space()}-{os.getpid()}-{os.urandom(4).hex()}.partial{suffix}")


@functools.lru_cache(maxsize=4096)  # listing a large folder takes far longer than writing a file
def _remove_leftovers(folder: Path) -> None:
    for file in folder.glob(".edgesdk-*"):
        if not (writer := _PARTIAL.fullmatch(file.name)):
            continue
        with contextlib.suppress(OSError):  # it is another user's, or has just gone
            if writer["space"] == process_space():
                is_left = not is_running(int(writer["process"]))
            else:
                is_left = time.time() - file.stat().st_mtime > _ABANDONED_SECONDS
            if is_left:
                file.unlink()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A hidden file to write. It takes the place of `path` if the block ends well, and is deleted otherwise."""
    partial = partial_beside(path)
    try:
        yield partial
        _replace(partial, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None  # which names no hidden file
    finally:
        with contextlib.suppress(OSError):  # what held up the rename may hold it still
            partial.unlink()


def _replace(source: Path, target: Path) -> None:
    """Windows refuses while another process has either file open. A reader or a virus scanner soon lets go."""
    deadline = time.monotonic() + _HELD_SECONDS
    while True:
        try:
            source.replace(target)
            return
        except PermissionError as error:
            if sys.platform != "win32" or target.is_dir():
                raise
            if time.monotonic() > deadline:
                raise OSError(error.errno, "another program has it open, or it is read-only") from None
            time.sleep(0.02)


def write_atomically(path: Path, *parts: bytes, durable: bool = True) -> None:
    """`durable` waits for the disk, so that the file also survives a loss of power."""
    with replacing(path) as partial, partial.open("wb") as file:
        file.writelines(parts)
        file.flush()
        if durable:
            os.fsync(file.fileno())


def plain_name(text: str) -> str:
    """For a file that is named after some text, which must not become a path."""
    return re.sub(r"[^\w-]+", "_", text)[:40]


def has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def is_hidden(path: Path) -> bool:
    """Such as macOS's `._` copies."""
    return path.name.startswith(".")


def walk(folder: Path) -> list[Path]:
    """All in a folder and below it, sorted and through links. A subfolder is listed if it is hidden or unreadable."""
    found: list[str] = []
    visited = set()

    def list_unreadable(error: OSError) -> None:
        found.append(error.filename)

    for parent, folders, files in os.walk(folder, onerror=list_unreadable, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        found += [os.path.join(parent, name) for name in (*files, *(name for name in folders if name[0] == "."))]  # noqa: PTH118
        folders[:] = sorted(name for name in folders if name[0] != ".")
    return sorted(map(Path, found))


def visible_files(folder: Path, suffixes: Collection[str], *, recursive: bool = True) -> list[Path]:
    paths = walk(folder) if recursive and folder.is_dir() else sorted(folder.glob("*"))
    return [path for path in paths if path.suffix.lower() in suffixes and not is_hidden(path)]
