"""The file that says which class each value of a mask stands for."""

import csv
from pathlib import Path
from typing import NamedTuple

from edgesdk.datasets.folder_names import means_good
from edgesdk.datasets.mask_images import Level
from edgesdk.datasets.sources import read_class_names, read_lines
from edgesdk.errors import DatasetError

_BACKGROUND = ("background", "bg", "unlabeled", "unlabelled")


class MaskClasses(NamedTuple):
    source: Path
    by_value: dict[int | tuple[int, ...], str]
    """By a mask's number, or by its colour. The background is left out."""
    starts_at_one: bool = False
    """Whether that was assumed, for a list of names that does not start with the background."""

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(self.by_value.values()))

    def name_of(self, level: Level, mask: Path) -> str:
        for value in (level.colour, level.number):
            if value is not None and value in self.by_value:
                return self.by_value[value]
        if len(self.names) == 1 and level.number in (None, 1, 255):
            return self.names[0]
        value = level.number or level.colour
        what = f"the value {value}" if value else "soft edges or JPEG noise"
        raise DatasetError(
            f"{mask} has {what}, for which {self.source} gives no class. Save each class in the masks as its number, "
            "or remove that file to count all defects as one class."
        )

    def check_numbering(self, used: set[str]) -> None:
        """Only the number of the last class shows that the first name is not the background's."""
        if self.starts_at_one and used and self.names[-1] not in used:
            raise DatasetError(
                f"{self.source} does not say whether {self.names[0]!r} is the value 0 or 1 in the masks. "
                "Make `background` its first line, which stands for the value 0."
            )


def find_mask_classes(folder: Path) -> MaskClasses | None:
    starts_at_one = False
    if (path := folder / "labelmap.txt").is_file():
        by_value = _cvat_colours(path)
    elif tables := [*folder.glob("_classes.csv"), *sorted(folder.glob("*/_classes.csv"))]:
        by_value = _roboflow_numbers(path := tables[0])
    elif lists := [file for name in ("classes.txt", "class_names.txt") if (file := folder / name).is_file()]:
        names = read_class_names(path := lists[0])
        starts_at_one = not _is_background(names[0])
        by_value = dict(enumerate(names, 1 if starts_at_one else 0))
    else:
        return None
    by_value = {value: name for value, name in by_value.items() if not _is_background(name)}
    if not all(by_value.values()):
        raise DatasetError(f"{path} has a class with no name. Name or remove it.")
    return MaskClasses(path, by_value, starts_at_one)


def _is_background(name: str) -> bool:
    return name.lower().strip("_") in _BACKGROUND or means_good(name)


def _cvat_colours(path: Path) -> dict[int | tuple[int, ...], str]:
    rows = [line.split(":") for line in read_lines(path) if line and not line.startswith("#")]
    try:
        return {tuple(map(int, colour.split(","))): name.strip() for name, colour, *_ in rows}
    except ValueError as error:
        raise DatasetError(f"{path} must have a line such as `crack:255,0,0::` for each class.") from error


def _roboflow_numbers(path: Path) -> dict[int | tuple[int, ...], str]:
    rows = list(csv.reader(filter(None, read_lines(path)), skipinitialspace=True))
    if rows and not rows[0][0].isdecimal():
        del rows[0]
    try:
        return {int(number): name.strip() for number, name in rows}
    except ValueError as error:
        raise DatasetError(f"{path} must have a line such as `1, crack` for each class.") from error
