"""Each install command that a Jetson's user is given, resolved for JetPack's Python. Nothing is installed."""

import json
import re
import shlex
import subprocess
import sys

import pytest

from edgesdk import MissingExtraError, errors
from tests.support import ROOT

# pip judges markers by this machine, whatever platform it resolves for.
PIP_ON_A_JETSON = """
import sys
from pip._vendor.packaging import markers
python = sys.argv.pop(1)
jetson = {"platform_machine": "aarch64", "platform_release": "5.15.148-tegra", "python_version": python}
jetson = {**markers.default_environment(), **jetson, "python_full_version": python + ".12"}
markers.default_environment = lambda: dict(jetson)
from pip._internal.cli.main import main
sys.exit(main())
"""


def advised_commands(monkeypatch):
    monkeypatch.setattr(errors.platform, "release", lambda: "5.15.148-tegra")
    hints = [errors.install_command("onnxruntime"), errors.install_command("openvino")]
    hints += [
        str(MissingExtraError.needing(extra, ImportError())).partition(" in its")[0]
        for extra in ("tensorrt", "convert")
    ]
    text = "\n".join([(ROOT / "docs" / "jetson.md").read_text("utf-8"), *hints])
    return {command for command in re.findall(r"pip install ([^`\n]+)", text) if command != "--upgrade pip"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("python", "glibc", "tag", "cuda"), [("3.10", 35, "cp310", "12."), ("3.12", 39, "abi3", "13.")]
)
def test_numpy_stays_what_jetpacks_opencv_needs(monkeypatch, tmp_path, python, glibc, tag, cuda):
    if not (wheels := list(ROOT.glob(f"dist/*{tag}-manylinux*aarch64.whl"))):
        pytest.skip("needs what `make wheels` writes")
    platforms = [f"--platform=manylinux{name}_aarch64" for name in ("2014", *(f"_2_{n}" for n in range(17, glibc + 1)))]
    target = ["--python-version", f"{python}.12", "--only-binary=:all:", "--target", tmp_path, *platforms]
    commands = advised_commands(monkeypatch)
    assert len(commands) >= 4
    for command in commands:
        given = [re.sub(r"^\.(?=\[|$)", str(wheels[0]), word) for word in shlex.split(command)]
        pip = [
            sys.executable,
            "-c",
            PIP_ON_A_JETSON,
            python,
            "install",
            "--quiet",
            "--dry-run",
            "--report",
            tmp_path / "report",
        ]
        subprocess.run([*pip, *target, *given], check=True, cwd=ROOT)
        chosen = json.loads((tmp_path / "report").read_text("utf-8"))["install"]
        versions = {each["metadata"]["name"].lower(): each["metadata"]["version"] for each in chosen}
        assert versions["numpy"].startswith("1."), command
        assert not [name for name in versions if name.startswith(("opencv", "tensorrt"))], command
        assert versions.get("cuda-bindings", cuda).startswith(cuda), command
        assert int(versions.get("onnxruntime", "1.0").split(".")[1]) < 21, command
