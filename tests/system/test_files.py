"""What a killed writer leaves behind."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from edgesdk.system.files import write_atomically

WRITER = """
import pathlib, sys
from edgesdk.system.files import replacing
with replacing(pathlib.Path(sys.argv[1])) as partial:
    partial.write_text("half")
    print(partial.name, flush=True)
    sys.stdin.read()
"""


def start_writer(path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", WRITER, path], text=True, **pipes)


def make_old(path, days):
    os.utime(path, (time.time() - days * 86400,) * 2)


def test_the_file_of_a_killed_writer_goes_and_that_of_a_live_one_stays(tmp_path):
    with start_writer(tmp_path / "slow.txt") as slow, start_writer(tmp_path / "killed.txt") as killed:
        being_written, abandoned = (tmp_path / each.stdout.readline().strip() for each in (slow, killed))
        make_old(being_written, 30)
        killed.kill()
        killed.wait()
        assert abandoned.is_file()
        write_atomically(tmp_path / "next.txt", b"whole")
        assert sorted(tmp_path.iterdir()) == [being_written, tmp_path / "next.txt"]
    assert (slow.returncode, (tmp_path / "slow.txt").read_text()) == (0, "half")


@pytest.mark.parametrize(
    ("name", "days", "stays"),
    [
        (".edgesdk-0123abcd-999999999-0123abcd.partial", 1, True),  # another machine may be writing it
        (".edgesdk-0123abcd-999999999-0123abcd.partial", 30, False),
        (".edgesdk-0123abcd-999999999-0123abcd.partial.mp4", 30, False),
        (".edgesdk-0123abcd-999999999-0123abcd.partial.saved", 30, True),
        (".edgesdk-notes.partial", 30, True),
        (".download.partial", 30, True),
        ("model.partial", 30, True),
    ],
)
def test_only_our_own_abandoned_files_go(tmp_path, name, days, stays):
    (tmp_path / name).write_text("something")
    make_old(tmp_path / name, days)
    write_atomically(tmp_path / "next.txt", b"whole")
    assert (tmp_path / name).exists() == stays


def test_a_folder_is_listed_once(tmp_path, monkeypatch):
    listed, glob = [], Path.glob
    monkeypatch.setattr(Path, "glob", lambda folder, pattern: listed.append(folder) or glob(folder, pattern))
    for number in range(5):
        write_atomically(tmp_path / f"{number}.txt", b"", durable=False)
    assert listed == [tmp_path]
