"""Finding files, and writing them so that a crash or a second writer never leaves half of one."""

import contextlib
import os
import sys
import time
from collections.abc import Collection, Iterator
from pathlib import Path

_HELD_SECONDS = 2


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A hidden file to write. It takes the place of `path` if the block ends well, and is deleted otherwise."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Not tempfile: its files are private to the user, and bundles are read by service accounts.
    partial = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        yield partial
        _replace(partial, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None  # which names no hidden file
    finally:
        partial.unlink(missing_ok=True)


def _replace(source: Path, target: Path) -> None:
    """Windows refuses while another process has the target open. A reader or a virus scanner soon lets go."""
    deadline = time.monotonic() + _HELD_SECONDS
    while True:
        try:
            source.replace(target)
            return
        except PermissionError as error:
            if sys.platform != "win32" or not target.is_file():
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
