"""The C, built in other ways: for Arm, and under sanitizers."""

import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.support import ROOT

SOURCES = ROOT / "edgesdk" / "csrc"
PLAIN_C = [path for path in (SOURCES / "imaging").glob("*.c") if path.name != "module.c"]
STRICT = ["-std=c11", "-O2", "-ffp-contract=off", "-Wall", "-Wextra", "-Wvla", "-Werror", f"-I{SOURCES}/imaging"]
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
            ["csrc/test_fuzz.py", "heads/test_decoding.py", "inference/test_letterbox.py", "inference/test_nms.py"],
        ),
        (
            "_engine",
            "engine",
            [f"runtimes/native/test_{name}.py" for name in ("records", "kernels", "compiler", "int8")],
        ),
    ],
)
def test_each_extension_passes_its_tests_and_the_fuzzing_under_sanitizers(tmp_path, module, folder, tests):
    pytest.importorskip(f"edgesdk.{module}")
    library, gcc = tmp_path / f"{module}.so", tool("gcc")
    flags = [*STRICT, *SANITIZE, "-Wno-unused-parameter", "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}"]
    # Unoptimised, since the sanitizers take minutes over the unrolled kernels.
    flags += ["-O0"] * (module == "_engine")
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
