"""Lists the packages and builds the C extensions. Everything else is in setup.cfg."""

import sys
import sysconfig
from pathlib import Path

from setuptools import Extension, find_packages, setup

SOURCES = Path("edgesdk/csrc")
# The buffer protocol joined the stable ABI in Python 3.11.
STABLE_ABI_MACRO = ("Py_LIMITED_API", "0x030B0000")
HAS_STABLE_ABI = sys.version_info >= (3, 11)
# For GCC and Clang. Fused multiply-adds would make Arm round differently from x86.
FLAGS = ["-std=c11", "-O3", "-ffp-contract=off"]


def extension(name: str, optional: bool = False) -> Extension:
    return Extension(
        f"edgesdk._{name}",
        sources=sorted(path.as_posix() for path in (SOURCES / name).glob("*.c")),
        depends=sorted(path.as_posix() for path in SOURCES.rglob("*.h")),
        extra_compile_args=["/std:c11", "/O2"] if sys.platform == "win32" else FLAGS,
        define_macros=[STABLE_ABI_MACRO] if HAS_STABLE_ABI else [],
        py_limited_api=HAS_STABLE_ABI,
        optional=optional,
    )


if __name__ == "__main__":
    extensions = [extension("imaging")]
    # The native back end needs the vector types of GCC or Clang. On Windows it comes only in a wheel.
    if sysconfig.get_platform() in ("linux-x86_64", "linux-aarch64"):
        extensions.append(extension("engine", optional=True))
    setup(
        # `find:` in setup.cfg cannot follow its package_dir.
        packages=find_packages(include=["edgesdk", "edgesdk.*"])
        + [f"edgesdk.{name}" for name in find_packages(include=["converters*", "runtimes*"])],
        ext_modules=extensions,
        options={"bdist_wheel": {"py_limited_api": "cp311"}} if HAS_STABLE_ABI else {},
    )
