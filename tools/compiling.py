"""Compiling the C for every platform on one Linux machine, with Zig's Clang."""

import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from setup import FLAGS, SOURCES


class Platform(NamedTuple):
    name: str
    conda: str
    target: str
    tag: str

    @property
    def is_windows(self) -> bool:
        return self.tag.startswith("win")


PLATFORMS = (
    Platform("linux-x86_64", "linux-64", "x86_64-linux-gnu.2.28", "manylinux_2_28_x86_64"),
    Platform("linux-aarch64", "linux-aarch64", "aarch64-linux-gnu.2.28", "manylinux_2_28_aarch64"),
    Platform("windows-x86_64", "win-64", "x86_64-windows-gnu", "win_amd64"),
)


def run(*command: str | Path) -> None:
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{result.stdout}")


def compiler(platform: Platform) -> list[str]:
    baseline = "-mcpu=baseline"  # the kernels pick their instructions when they load
    zig = [sys.executable, "-m", "ziglang", "cc"]
    speed = ["-Xclang", "-O3", "-fomit-frame-pointer"]  # Zig makes -O2 of -O3
    shared = ["-DNDEBUG", "-fPIC", "-fvisibility=hidden", "-s"]
    return [*zig, "-target", platform.target, baseline, *FLAGS, *speed, *shared]


def objects(platform: Platform, folder: str) -> list[Path]:
    """Of all that does not depend on Python. Through the cache of Zig, the wheels and the library share them."""
    sources = sorted(path for path in (SOURCES / folder).glob("*.c") if path.name != "module.c")
    (built := Path("build/objects", platform.name, folder)).mkdir(parents=True, exist_ok=True)
    for source in sources:
        run(*compiler(platform), "-c", source, "-o", built / f"{source.stem}.o")
    return [built / f"{source.stem}.o" for source in sources]
