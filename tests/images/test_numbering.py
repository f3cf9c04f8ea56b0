from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgesdk.images.numbering import in_strip_order

NAMES = [
    "chunk{n}.png",
    "{n:04d}_cam1.png",
    "cam2/chunk_{n:04d}_640x320.png",
    "{n:04d}_20270102_{ms}.png",
    "{n:04d}_20270102_15-{minute}-{second:02d}.png",
    "{ms}_{n:04d}.png",
    "{n:04d}_{ms:x}.png",
    "{n:04d}/image.png",
]


def named(form, n):
    ms = 1_800_000_000_000 + 1730 * n + n * n % 7
    return Path(form.format(n=n, ms=ms, minute=ms // 60_000 % 60, second=ms // 1000 % 60))


@pytest.mark.parametrize("form", NAMES)
@pytest.mark.parametrize("numbers", [(1,), (1, 2), (1, 3), (1, 2, 3), (1, 2, 4), (1, 3, 4), (1, 3, 6), (8, 9, 10, 12)])
def test_a_few_files_show_which_are_lost(form, numbers):
    expected = [named(form, n) if n in numbers else None for n in range(numbers[0], numbers[-1] + 1)]
    assert list(in_strip_order([named(form, n) for n in numbers])) == expected


@given(st.sampled_from(NAMES[:-1]), st.sets(st.integers(1, 78), max_size=20), st.randoms())
def test_many_files_in_any_order_show_which_are_lost(form, lost, random):
    expected = [None if n in lost else named(form, n) for n in range(80)]
    assert list(in_strip_order(random.sample([*filter(None, expected)], 80 - len(lost)))) == expected


@pytest.mark.parametrize(
    "names",
    [
        "row0 row512",
        "row0 row512 row1024 - row2048",
        "2 4 6 8",
        "coil1_1 coil1_2 coil1_3 coil2_1 - coil2_3",
        "b/1 b/2 - b/4 a/7 a/8",
        "1 2 3 - 90000 90001",
    ],
)
def test_other_ways_of_counting(names):
    expected = [None if name == "-" else Path(f"{name}.png") for name in names.split()]
    assert list(in_strip_order([*filter(None, expected)])) == expected


def test_times_alone_are_no_counter_and_the_user_is_told(caplog):
    files = [Path(f"{ms}.png") for ms in (1003, 2001, 2998, 4010)]
    assert list(in_strip_order(files)) == files
    assert "cannot be noticed" in caplog.text
