"""Finding files, and writing them so that a crash or a second writer never leaves half of one."""

import os
from collections.abc import Collection
from pathlib import Path


def write_atomically(path: Path, *parts: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # Not tempfile: its files are private to the user, and bundles are read by service accounts.
    partial = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        with partial.open("wb") as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def visible_files(folder: Path, suffixes: Collection[str], *, recursive: bool = True) -> list[Path]:
    """Sorted. Hidden files, such as macOS's `._` copies, are left out."""
    return sorted(
        path
        for path in folder.glob("**/*" if recursive else "*")
        if path.suffix.lower() in suffixes and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
