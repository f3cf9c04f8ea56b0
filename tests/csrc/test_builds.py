"""The C, built in other ways: for Arm, and under sanitizers."""

import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from edgesdk import Detector
from setup import FLAGS
from tests.bundle.test_format1 import BUNDLE, FRAME
from tests.support import ROOT

SOURCES = ROOT / "edgesdk" / "csrc"
PLAIN_C = [path for path in (SOURCES / "imaging").glob("*.c") if path.name != "module.c"]
STRICT = [*FLAGS, "-Wall", "-Wextra", "-Wvla", "-Werror", f"-I{SOURCES}/imaging"]
SANITIZE = ["-g", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]


def tool(name):
    return shutil.which(name) or pytest.skip(f"needs {name}")


def compare_kernels(compiler, flags, folder, *runner):
    program = folder / "compare_kernels"
    harness = ROOT / "tests" / "csrc" / "compare_kernels.c"
    subprocess.run([compiler, *STRICT, "-pedantic", *flags, harness, *PLAIN_C, "-lm", "-o", program], check=True)
    return subprocess.check_output([*runner, program], text=True)


def test_neon_gives_the_bits_of_the_reference(tmp_path):
    output = compare_kernels(tool("aarch64-linux-gnu-gcc"), ["-static"], tmp_path, tool("qemu-aarch64"))
    assert output == "neon: 0 differences\n"


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["aarch64-linux-gnu-gcc", "clang --target=aarch64-linux-gnu -fuse-ld=lld"])
def test_the_source_builds_for_arm_with_the_flags_of_an_install(tmp_path, compiler):
    """Under qemu, the result then has to find this machine's boxes, with and without the dot product."""
    name, *options = compiler.split()
    if not (headers := sorted(ROOT.glob("build/pythons/linux-aarch64-3.11/include/python3.11"))):
        pytest.skip("needs the Python for Arm that `make wheels` fetches")
    if not (python := ROOT / "build" / "platforms" / "arm-3.11").exists():
        pytest.skip("needs the Python that .ci/emulators sets up")
    flags = [*sysconfig.get_config_var("OPT").split(), "-g0", *FLAGS, "-DPy_LIMITED_API=0x030B0000", f"-I{headers[0]}"]
    for folder in ("imaging", "engine"):
        output = ["-shared", "-fPIC", "-o", tmp_path / f"_{folder}.abi3.so"]
        subprocess.run([tool(name), *options, *flags, *(SOURCES / folder).glob("*.c"), *output], check=True)
    script = f"""
import os, edgesdk
edgesdk.__path__.insert(0, ".")
from edgesdk import _engine, _imaging
assert all(os.path.samefile(os.path.dirname(module.__file__), ".") for module in (_engine, _imaging))
for isa in ("neon", "neon-dot"):
    os.environ["EDGESDK_NATIVE_LEVEL"] = isa
    for precision in ("fp32", "int8"):
        print(edgesdk.Detector({str(BUNDLE)!r}, backend="native", precision=precision).predict({str(FRAME)!r}))
"""
    expected = [Detector(BUNDLE, backend="native", precision=each).predict(FRAME) for each in ("fp32", "int8")]
    assert all(expected)
    output = subprocess.check_output([python, "-c", script], cwd=tmp_path, text=True)
    assert output == "".join(f"{found}\n" for found in expected * 2)


@pytest.mark.slow
def test_the_kernels_stay_within_their_buffers(tmp_path):
    assert compare_kernels(tool("gcc"), SANITIZE, tmp_path).endswith(": 0 differences\n")


@pytest.mark.slow
def test_the_thread_pool_has_no_race(tmp_path):
    pytest.importorskip("edgesdk._engine")
    sources = [path for path in (SOURCES / "engine").glob("*.c") if path.name != "module.c"]
    flags = ["-std=c11", "-O0", "-g", "-fsanitize=thread", f"-I{SOURCES}/engine", "-o", tmp_path / "race"]
    subprocess.run([tool("gcc"), *flags, ROOT / "tests" / "csrc" / "race_the_pool.c", *sources, "-lm"], check=True)
    # Older sanitizers cannot place their memory among randomised addresses.
    assert subprocess.check_output([tool("setarch"), "-R", tmp_path / "race"], text=True) == "no race\n"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="preloads the sanitizer")
@pytest.mark.parametrize(
    ("module", "folder", "tests"),
    [
        (
            "_imaging",
            "imaging",
            [
                "csrc/test_fuzz.py",
                "heads/test_decoding.py",
                *(f"inference/test_{name}.py" for name in ("letterbox", "masks", "nms")),
            ],
        ),
        (
            "_engine",
            "engine",
            [f"runtimes/native/test_{name}.py" for name in ("records", "kernels", "compiler", "int8", "picking")],
        ),
    ],
)
def test_each_extension_passes_its_tests_and_the_fuzzing_under_sanitizers(tmp_path, module, folder, tests):
    pytest.importorskip(f"edgesdk.{module}")
    library, gcc = tmp_path / f"{module}.so", tool("gcc")
    flags = [*STRICT, *SANITIZE, "-Wno-unused-parameter", "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}"]
    if module == "_engine":
        flags.append("-O0")  # or the sanitizers take minutes over the unrolled kernels
    subprocess.run([gcc, *flags, *(SOURCES / folder).glob("*.c"), "-lm", "-o", library], check=True)
    script = f"""
import importlib.util, sys, pytest
spec = importlib.util.spec_from_file_location("edgesdk.{module}", {str(library)!r})
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
from edgesdk import {module}
assert {module}.__file__ == spec.origin
sys.exit(pytest.main(sys.argv[1:]))
"""
    runtimes = [
        subprocess.check_output([gcc, f"-print-file-name={n}"], text=True) for n in ("libasan.so", "libstdc++.so")
    ]
    environment = {
        "LD_PRELOAD": " ".join(map(str.strip, runtimes)),
        "ASAN_OPTIONS": "detect_leaks=0",
        "PYTHONMALLOC": "malloc",
    }
    command = [sys.executable, "-c", script, "-q", "-s", "-p", "no:cacheprovider", *(f"tests/{t}" for t in tests)]
    result = subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
