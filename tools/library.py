"""Builds the C library for every platform, or for those named, into dist/library.

python -m tools.library [linux-x86_64] [linux-aarch64] [windows-x86_64]
"""

import os
import runpy
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setup import SOURCES
from tools.compiling import PLATFORMS, Platform, compiler, objects, run

DIST = Path("dist/library")
PKG_CONFIG = """Name: edgesdk
Description: From a camera's frame to the boxes of its defects
Version: {version}
Cflags: -I${{pcfiledir}}/../include
Libs: -L${{pcfiledir}} -ledgesdk
"""


def build(platform: Platform) -> None:
    (folder := DIST / platform.name).mkdir(exist_ok=True)
    parts = [each for name in ("library", "imaging", "engine") for each in objects(platform, name)]
    library = folder / ("edgesdk.dll" if platform.is_windows else "libedgesdk.so")
    naming = f"-Wl,--out-implib,{folder}/edgesdk.lib" if platform.is_windows else f"-Wl,-soname,{library.name}"
    run(*compiler(platform), "-shared", *parts, naming, "-o", library)
    (folder / "edgesdk.pc").write_text(PKG_CONFIG.format(version=runpy.run_path("edgesdk/_version.py")["__version__"]))
    print(f"Built {library}, of {library.stat().st_size / 1e6:.1f} MB.")


def main(names: list[str]) -> None:
    known = {platform.name: platform for platform in PLATFORMS}
    if unknown := set(names) - known.keys():
        raise SystemExit(f"There is no platform {', '.join(unknown)}. Choose among {', '.join(known)}.")
    shutil.copytree(SOURCES / "library", DIST, ignore=ignored, dirs_exist_ok=True)
    shutil.copy("LICENSE", DIST)
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        list(threads.map(build, (known[name] for name in names or known)))


def ignored(folder: str, names: list[str]) -> list[str]:
    """The library's own sources."""
    return [name for name in names if name.endswith((".c", ".h")) and name != "edgesdk.h"]


if __name__ == "__main__":
    main(sys.argv[1:])
