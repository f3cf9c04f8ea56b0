"""What the readers share: reading a file, and the names that splits go by."""

from pathlib import Path
from xml.etree import ElementTree

from edgesdk.errors import DatasetError

SPLIT_SPELLINGS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}


def spellings(split: str) -> tuple[str, ...]:
    return next((words for words in SPLIT_SPELLINGS.values() if split in words), (split,))


class MissingSplitError(DatasetError):
    def __init__(self, source: Path, split: str, present: list[str]) -> None:
        super().__init__(f"{source} has no {split!r} split. It has: {', '.join(present) or 'none'}.")
        self.present = present


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise DatasetError(f"Cannot read {path}: {error.strerror}.") from error


def read_lines(path: Path) -> list[str]:
    try:
        return [line.strip() for line in read_bytes(path).decode("utf-8-sig").splitlines()]
    except UnicodeDecodeError as error:
        raise DatasetError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from error


def read_xml(path: Path) -> ElementTree.Element:
    """An empty file is a VOC file with no objects, as some tools leave it."""
    content = read_bytes(path).lstrip() or b"<annotation/>"
    try:
        return ElementTree.fromstring(content)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise DatasetError(f"{path} is not valid XML in UTF-8: {error}.") from error


def read_class_names(path: Path) -> list[str]:
    """One name a line. The number of its line is its class, so an empty line between two names is ambiguous."""
    names = read_lines(path)
    while names and not names[-1]:
        names.pop()
    if not names or "" in names:
        raise DatasetError(f"{path} must have one class name on each line, with no empty line before the last name.")
    if len(set(names)) < len(names):
        raise DatasetError(f"{path} has a name twice in {names}. Give each class its own.")
    return names


def portable(path: object) -> Path:
    """A path from a label file, which may have been written on Windows."""
    return Path(str(path).replace("\\", "/"))
