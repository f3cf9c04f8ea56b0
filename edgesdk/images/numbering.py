"""The order of numbered image files, and which of them are missing."""

import itertools
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

logger = logging.getLogger(__name__)

# A larger jump is another coil, or another way of counting.
_MOST_MISSING = 1000
# Two or three files cannot show how they count. A smaller step than this is then taken for lost files.
_LEAST_STRIDE_OF_FEW = 10


def in_strip_order(files: Sequence[Path]) -> Iterator[Path | None]:
    """So that 9.png comes before 10.png. Where a number in the names counts up, None stands for each missing file."""
    # Each folder is sorted on its own, so that several stay in the order given.
    folders = (sorted(group, key=_words) for _, group in itertools.groupby(files, lambda file: file.parent))
    for _, group in itertools.groupby(itertools.chain(*folders), lambda file: re.sub(r"\d+", "0", str(file.parent))):
        series = list(group)
        for file, missing in zip(series, [*_missing_between(series), 0], strict=True):
            yield file
            yield from itertools.repeat(None, missing if missing < _MOST_MISSING else 1)


class _Counter(NamedTuple):
    """A number in the names that counts up. The least one is the likeliest to count the files, and not the time."""

    restarts: int
    stride: int
    highest: int
    steps: list[int]


def _missing_between(files: Sequence[Path]) -> list[int]:
    names, counters = [_words(file) for file in files], []
    for place in range(1, min(map(len, names)), 2):
        steps = [
            int(after[place]) - int(before[place]) if before[:place:2] == after[:place:2] else 0
            for before, after in itertools.pairwise(names)
        ]
        rising = [step for step in steps if step > 0]
        if 2 * len(rising) >= len(steps) and (stride := _stride(rising)):
            counters.append(_Counter(len(steps) - len(rising), stride, int(names[-1][place]), steps))
    if counters:
        counter = min(counters)
        return [max(step // counter.stride - 1, 0) for step in counter.steps]
    if len(files) > 1:
        logger.warning("No number in the names of the files counts up evenly, so a lost file cannot be noticed.")
    return [0] * (len(files) - 1)


def _stride(steps: list[int]) -> int | None:
    """What a number grows by from one file to the next, if it counts: 1, or the rows of a chunk."""
    if not steps:
        return None
    least = min(steps)
    if len(steps) <= 2 and steps.count(least) == 1 and least < _LEAST_STRIDE_OF_FEW:
        return 1
    is_even = 3 * steps.count(least) >= len(steps) and not any(step % least for step in steps)
    return least if is_even else None


def _words(file: Path) -> list[int | str]:
    """Text and numbers in turn."""
    words = re.split(r"(\d+)", str(file.with_suffix("")))
    return [int(word) if place % 2 else word for place, word in enumerate(words)]
