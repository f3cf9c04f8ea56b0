"""Compiled models on disk. The cache only saves time: whatever is wrong with it, the model is compiled afresh."""

import contextlib
import functools
import hashlib
import io
import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import platformdirs

from edgesdk.errors import OptionError
from edgesdk.system.files import write_atomically

logger = logging.getLogger(__name__)

DEFAULT_LIMIT_MB = 4096
_SUFFIX = ".compiled"
_DIGEST_BYTES = hashlib.sha256().digest_size


def cache_folder() -> Path | None:
    """None for a user who has no home folder."""
    if given := os.environ.get("EDGESDK_CACHE"):
        return Path(given)
    with contextlib.suppress(RuntimeError, KeyError):
        if (folder := platformdirs.user_cache_path("edgesdk", appauthor=False)).is_absolute():
            return folder
    return None


def cache_limit_bytes() -> int:
    megabytes = os.environ.get("EDGESDK_CACHE_MB") or str(DEFAULT_LIMIT_MB)
    if not megabytes.isdecimal():
        raise OptionError(f"EDGESDK_CACHE_MB must be a whole number of megabytes, not {megabytes!r}.")
    return int(megabytes) << 20


def cached_files(label: str = "") -> list[Path]:
    return list(folder.glob(f"{label}*{_SUFFIX}")) if (folder := cache_folder()) else []


def clear_cache(label: str = "") -> None:
    for path in cached_files(label):
        _remove(path)


def _remove(path: Path) -> None:
    try:
        path.unlink(missing_ok=True)
    except PermissionError as error:  # on Windows, also while another process reads it
        logger.warning("The cache entry %s stays: %s.", path, error.strerror)


def read_entry(path: Path, read_rest: Callable[[io.FileIO], bytes] = io.FileIO.readall) -> bytes | None:
    try:
        with path.open("rb", buffering=0) as file:
            digest, content = file.read(_DIGEST_BYTES), read_rest(file)
    except OSError:
        return None
    # Runtimes crash on damaged input, so it never reaches them.
    if hashlib.sha256(content).digest() != digest:
        logger.warning("Ignoring the damaged cache entry %s.", path)
        return None
    with contextlib.suppress(OSError):
        path.touch()
    return content


class CacheEntry:
    """One cached item, named by everything that it depends on. Items of one `label` can be listed."""

    def __init__(self, *key: object, label: str = "", is_on: bool = True) -> None:
        self.is_on = is_on
        folder = cache_folder() if self.is_on else None
        self.path = folder and folder / (label + hashlib.sha256(repr(key).encode()).hexdigest()[:40] + _SUFFIX)

    def read(self, read_rest: Callable[[io.FileIO], bytes] = io.FileIO.readall) -> bytes | None:
        return read_entry(self.path, read_rest) if self.path else None

    def write(self, content: bytes) -> None:
        if not self.is_on:
            return
        try:
            if self.path is None:
                raise OSError("this user has no home folder")
            write_atomically(self.path, hashlib.sha256(content).digest(), content)
            _drop_least_recently_used()
        except OSError as error:
            _warn_once(error.strerror or str(error))

    @contextlib.contextmanager
    def locked(self) -> Iterator[bool]:
        """Let one process compile while others wait for its result. False if the cache cannot be written to."""
        import filelock  # slow to import, and a warm start never needs it

        with contextlib.ExitStack() as stack:
            is_locked = False
            with contextlib.suppress(OSError):
                if self.path is not None:
                    self.path.parent.mkdir(parents=True, exist_ok=True)
                    stack.enter_context(filelock.FileLock(self.path.with_suffix(".lock")))
                    is_locked = cache_limit_bytes() > 0
            yield is_locked


@functools.cache
def _warn_once(reason: str) -> None:
    logger.warning("Cannot cache the compiled model (%s). Set EDGESDK_CACHE to a writable folder.", reason)


def _drop_least_recently_used() -> None:
    room = cache_limit_bytes()
    for path in sorted(cached_files(), key=lambda path: path.stat().st_mtime, reverse=True):
        room -= path.stat().st_size
        if room < 0:
            _remove(path)
