"""Lists the packages and builds the C extensions. Everything else is in setup.cfg."""

import sys
import sysconfig
from pathlib import Path

from setuptools import Extension, find_packages, setup

SOURCES = Path("edgesdk/csrc")
# The buffer protocol joined the stable ABI in Python 3.11.
STABLE_ABI = sys.version_info >= (3, 11)
# Fused multiply-adds would make Arm round differently from x86.
FLAGS = ["/std:c11", "/O2"] if sys.platform == "win32" else ["-std=c11", "-O3", "-ffp-contract=off"]


def extension(name: str, folder: Path, optional: bool = False) -> Extension:
    return Extension(
        name,
        sources=sorted(path.as_posix() for path in folder.glob("*.c")),
        depends=sorted(path.as_posix() for path in folder.glob("*.h")),
        extra_compile_args=FLAGS,
        define_macros=[("Py_LIMITED_API", "0x030B0000")] if STABLE_ABI else [],
        py_limited_api=STABLE_ABI,
        optional=optional,
    )


EXTENSIONS = [extension("edgesdk._imaging", SOURCES / "imaging")]
# The native back end needs POSIX threads and the vector types of GCC or Clang. Without it, OpenVINO does its work.
if sysconfig.get_platform() == "linux-x86_64":
    EXTENSIONS.append(extension("edgesdk._engine", SOURCES / "engine", optional=True))

setup(
    # `find:` in setup.cfg cannot follow its package_dir.
    packages=find_packages(include=["edgesdk", "edgesdk.*"])
    + [f"edgesdk.{name}" for name in find_packages(include=["converters*", "runtimes*"])],
    ext_modules=EXTENSIONS,
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if STABLE_ABI else {},
)
