"""C programs that use the library: on each platform, and under sanitizers."""

import os
import re
import subprocess

import numpy as np
import pytest

from edgesdk import Detector
from edgesdk.images import read_image
from tests.bundle.test_format1 import FRAME
from tests.csrc.test_builds import SANITIZE, SOURCES, STRICT, tool
from tests.library.support import DIST, built, exported, sparse_bundle
from tests.support import ROOT

pytestmark = pytest.mark.slow
HERE = ROOT / "tests" / "library"
ZIG = ROOT / ".venv-tools" / "bin" / "python"
RULES = {"conf": 0.2, "roi": (2, 2, 126, 94), "zone": "9,9,120,20,110,90,20,90", "min_size": 1, "pixel_size": 1}


def arguments_for(folder, bundle, precision, arch=None):
    frame, model = read_image(FRAME), folder / "größe.native"
    (folder / "frame.raw").write_bytes(np.broadcast_to(np.atleast_3d(frame), (*frame.shape[:2], 3)).tobytes())
    model.write_bytes(exported(bundle, precision, arch))
    return [model, folder / "frame.raw", *map(str, frame.shape[1::-1])]


def check_boxes(command, folder, arch=None, **environment):
    """Returns the instruction set that was used."""
    bundle = sparse_bundle().with_settings(**RULES)
    for precision in ("fp32", "int8"):
        full = [*command, *arguments_for(folder, bundle, precision, arch)]
        isa, *rows = subprocess.check_output(full, text=True, env=os.environ | environment, timeout=120).splitlines()
        with Detector(bundle, backend="native", precision=precision) as detector:
            found = detector.predict(FRAME)
        expected = np.column_stack([found.xyxy, found.confidence, found.class_id])
        assert len(found)
        np.testing.assert_allclose(np.loadtxt(rows, ndmin=2), expected, rtol=1e-4, atol=1e-4)
    return isa


def linked(compiler, platform, folder):
    library = built(platform).parent
    flags = [f"-I{DIST}/include", f"-L{library}", f"-Wl,-rpath,{library}", "-ledgesdk", "-pthread"]
    subprocess.run([tool(compiler), *STRICT, HERE / "inspect.c", *flags, "-o", folder / "inspect"], check=True)
    return folder / "inspect"


def test_on_linux_and_on_older_processors(tmp_path):
    program, qemu = linked("gcc", "linux-x86_64", tmp_path), [tool("qemu-x86_64"), "-cpu"]
    check_boxes([program], tmp_path)
    assert check_boxes([*qemu, "Haswell", program], tmp_path) == "avx2"
    old = subprocess.run(
        [*qemu, "Nehalem", program, *arguments_for(tmp_path, sparse_bundle(), None)], capture_output=True
    )
    assert (old.returncode, b"AVX2" in old.stdout) == (5, True)


@pytest.mark.parametrize(("processor", "isa"), [("cortex-a72", "neon"), ("cortex-a76", "neon-dot")])
def test_on_arm(tmp_path, processor, isa):
    qemu = [tool("qemu-aarch64"), "-cpu", processor, "-L", "/usr/aarch64-linux-gnu"]
    assert check_boxes([*qemu, linked("aarch64-linux-gnu-gcc", "linux-aarch64", tmp_path)], tmp_path, "aarch64") == isa


def test_on_windows(tmp_path):
    library, program = built("windows-x86_64"), tmp_path / "inspect.exe"
    sources = [HERE / "inspect.c", library.with_suffix(".lib"), f"-I{DIST}/include"]
    subprocess.run(
        [ZIG, "-m", "ziglang", "cc", "-target", "x86_64-windows-gnu", "-O2", *sources, "-o", program], check=True
    )
    wine = {"WINEDEBUG": "-all", "WINEDLLOVERRIDES": "winedbg.exe,mscoree,mshtml=d", "LC_ALL": "C.UTF-8"}
    (ROOT / "build" / "platforms").mkdir(parents=True, exist_ok=True)
    wine |= {"WINEPREFIX": str(ROOT / "build" / "platforms" / "wine"), "WINEPATH": f"Z:{library.parent}"}
    check_boxes([tool("wine"), program], tmp_path, **wine)


@pytest.mark.parametrize("platform", ["linux-x86_64", "linux-aarch64", "windows-x86_64"])
def test_it_is_small_needs_only_the_c_runtime_and_exports_only_its_functions(platform):
    def listing(*command):
        return subprocess.check_output([tool(command[0]), *command[1:], library], text=True)

    library, declared = (
        built(platform),
        re.findall(r"(edgesdk_\w+)\(.*[;,]\n", (DIST / "include/edgesdk.h").read_text()),
    )
    if platform.startswith("linux"):
        symbols = listing("readelf", "--dyn-syms", "-W")
        exports = re.findall(r"(?:GLOBAL|WEAK) +\w+ +\d+ (\w+)", symbols)
        needed = re.findall(r"NEEDED.*\[(.*)\]", listing("readelf", "-d"))
    else:
        symbols = listing("objdump", "-p")
        exports, needed = re.findall(r"\t\[ *\d+\] (\w+)\n", symbols), re.findall(r"DLL Name: (.*)", symbols)
    assert library.stat().st_size < 2e6
    assert set(exports) == set(declared)
    assert needed
    assert all(re.match(r"lib(c|m|pthread)\.so|ld-linux|api-ms-win-crt|KERNEL32", name) for name in needed), needed
    if platform.startswith("linux"):  # on Windows, the C runtime's own start-up code names some of them
        assert not re.search(r" (abort|_?exit|f?printf|f?puts|perror|write|__assert_fail)\b", symbols)


def sanitized(program, flags, folder):
    sources = [path for path in SOURCES.glob("*/*.c") if path.name != "module.c"]
    command = [
        *STRICT,
        "-Wno-unused-parameter",
        *flags,
        "-O0",
        f"-I{SOURCES}/library/include",
        HERE / program,
        *sources,
    ]
    subprocess.run([tool("gcc"), *command, "-lm", "-o", folder / "program"], check=True)
    return [tool("setarch"), "-R", folder / "program"]  # older sanitizers cannot work among randomised addresses


def test_threads_share_a_detector_with_no_race(tmp_path):
    check_boxes(sanitized("inspect.c", ["-g", "-fsanitize=thread"], tmp_path), tmp_path)


def test_no_damaged_file_leaves_its_buffers(tmp_path):
    """EDGESDK_FUZZ_FILES asks for a longer run."""
    command, count = sanitized("fuzz.c", SANITIZE, tmp_path), int(os.environ.get("EDGESDK_FUZZ_FILES", "1500"))
    environment = os.environ | {"ASAN_OPTIONS": "allocator_may_return_null=1:max_allocation_size_mb=256"}
    for turn, (oriented, precision) in enumerate([(False, "int8"), (True, "fp32")]):
        given = arguments_for(tmp_path, sparse_bundle(oriented).with_settings(**RULES), precision)
        seeds = str(turn * count), str((turn + 1) * count)
        statuses = list(map(int, subprocess.check_output([*command, *given, *seeds], env=environment).split()))
        inspected, damaged, failed_the_probe = statuses[0], statuses[3], statuses[6]
        assert min(inspected, damaged) > count / 10, statuses
        assert failed_the_probe, statuses
