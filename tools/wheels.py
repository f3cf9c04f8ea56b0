"""Builds the wheels for every platform on one Linux machine, into dist/.

    python -m tools.wheels

Zig's Clang compiles for each target. micromamba fetches each target's Python from conda-forge, for its headers.
"""

import os
import re
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setup import SOURCES, STABLE_ABI_MACRO
from tools.compiling import PLATFORMS, Platform, compiler, objects, run

PYTHONS = Path("build/pythons")
# The wheel for 3.11 uses the stable ABI, and serves every later Python.
PYTHON_TAGS = {"3.10": "cp310-cp310", "3.11": "cp311-abi3"}


def python_for(platform: Platform, version: str) -> Path:
    folder = (PYTHONS / f"{platform.conda}-{version}").absolute()
    if not any(folder.glob("include/**/Python.h")):
        target = ["-p", folder, "--platform", platform.conda]
        run("micromamba", "create", "-y", *target, "-c", "conda-forge", f"python={version}")
    return folder


def build_wheels(platform: Platform, unpacked: Path, work: Path) -> None:
    """Only module.c depends on the version of Python, so the kernels are compiled once."""
    compiled = {name: objects(platform, name) for name in ("engine", "imaging")}
    for version, python_tag in PYTHON_TAGS.items():
        python, tag, is_stable = python_for(platform, version), f"{python_tag}-{platform.tag}", "abi3" in python_tag
        folder = Path(shutil.copytree(unpacked, work / tag, ignore=shutil.ignore_patterns("*.so")))
        options: list[str | Path] = [f"-I{next(python.glob('include/**/Python.h')).parent}"]
        if is_stable:
            options.append("-D{}={}".format(*STABLE_ABI_MACRO))
        if platform.is_windows:
            options.append(python / "libs" / f"python{3 if is_stable else version.replace('.', '')}.lib")
        for name, kernels in compiled.items():
            library = (
                work / platform.tag / f"_{name}{'.pyd' if platform.is_windows else '.abi3.so' if is_stable else '.so'}"
            )
            library.parent.mkdir(exist_ok=True)
            run(*compiler(platform), "-shared", SOURCES / name / "module.c", *kernels, *options, "-o", library)
            shutil.copy(library, folder / "edgesdk")  # and not the import library that the linker leaves beside it
        (description,) = folder.glob("*.dist-info/WHEEL")
        description.write_text(re.sub(r"(?m)^Tag: .*", f"Tag: {tag}", description.read_text()))
        run(sys.executable, "-m", "wheel", "pack", folder, "--dest-dir", "dist")
        print(f"Built the wheel for {tag}.")


def main() -> None:
    if not shutil.which("micromamba"):
        raise SystemExit("micromamba is needed to fetch the Python of each platform. Install it, and run this again.")
    Path("dist").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(os.cpu_count()) as threads:
        work = Path(name)
        # This machine's own wheel gives the Python files and the metadata. It is built from the sdist, so it is clean.
        run(sys.executable, "-m", "build", "--outdir", work / "own")
        shutil.unpack_archive(next(work.glob("own/*.whl")), work / "unpacked", "zip")
        for platform in PLATFORMS:
            for version in PYTHON_TAGS:
                python_for(platform, version)
        list(threads.map(lambda platform: build_wheels(platform, work / "unpacked", work), PLATFORMS))


if __name__ == "__main__":
    main()
