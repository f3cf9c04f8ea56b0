"""What the heads with masks or angles share: each is a plain head, with some more channels for each cell."""

import dataclasses
from collections.abc import Iterator

import msgspec
import numpy as np

from edgesdk.converters.heads.anchor_free import AnchorFreeKind
from edgesdk.converters.heads.kind import Maps, Reading
from edgesdk.system.arrays import Floats


def anchor_free_readings(maps: Maps, decoded: Floats, count: int) -> Iterator[Reading]:
    """Where one of three maps holds `count` extras, and the model's output ends in them. The heads are still plain."""
    for which in (at for at, channels in enumerate(maps.channels) if channels == count and len(maps.channels) == 3):
        names = {stride: [*own[:which], *own[which + 1 :]] for stride, own in maps.names.items()}
        plain = maps._replace(names=names, channels=(*maps.channels[:which], *maps.channels[which + 1 :]))
        extras = {stride: [(own[which], 0, count)] for stride, own in maps.names.items()}
        for axis in (at for at in (1, 2) if decoded.shape[at] > count):
            for reading in AnchorFreeKind().readings(plain, np.split(decoded, [-count], axis)[0]):
                if reading.reader.transposed == (axis == 1):
                    yield with_extras(reading, count, extras)


def with_extras(reading: Reading, count: int, by_stride: dict[int, list[tuple[str, int, int]]]) -> Reading:
    levels = tuple(msgspec.structs.replace(level, extras=f"extras{level.stride}") for level in reading.head.levels)
    return Reading(
        msgspec.structs.replace(reading.head, levels=levels),
        dataclasses.replace(reading.reader, extras=count),
        {**reading.channels, **{level.extras: by_stride[level.stride] for level in levels}},
    )
