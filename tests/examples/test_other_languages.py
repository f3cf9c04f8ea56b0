"""The examples for C#, C++ and a PLC, built and run. `.ci/run` installs their tools into .venv/languages."""

import asyncio
import os
import shutil
import socket
import struct
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from edgesdk import Detector, demo
from edgesdk.synthetic import steel_strip
from tests.library.support import DIST, built
from tests.product.test_manual import blocks
from tests.support import ROOT, run_cli

TOOLS = ROOT / ".venv" / "languages"
CLEAN, BAD = (steel_strip(640, 320, seed=2, defects=count).image for count in (0, 3))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    pytest.importorskip("onnx")
    built()
    run_cli("export", demo.BUNDLE, "--to", "native", "-o", path := tmp_path_factory.mktemp("model") / "steel.native")
    return path


def check_verdicts(command, model, channels):
    """For a clean part, a bad one, a dead lamp, a frame of another size and a missing model."""

    def outcome(frame, model=model):
        (raw := model.with_name("frame.raw")).write_bytes(np.dstack([frame] * channels).tobytes())
        return subprocess.run([*command, model, raw, "640", "320"], capture_output=True, text=True, timeout=60)

    outcomes = [*map(outcome, (CLEAN, BAD, BAD // 20, BAD[:99])), outcome(BAD, model.with_name("missing"))]
    assert [each.returncode for each in outcomes] == [0, 1, 2, 2, 2]
    assert "too dark" in outcomes[2].stdout
    with Detector(demo.BUNDLE, backend="native") as detector:
        found = detector.predict(BAD)
    rows = np.array([line.split() for line in outcomes[1].stdout.splitlines()[:-1]])
    assert rows[:, 0].tolist() == found.class_name.tolist()
    np.testing.assert_allclose(rows[:, 1:].astype(float), np.column_stack([found.confidence, found.xyxy]), rtol=1e-5)


@pytest.fixture
def dotnet(tmp_path, monkeypatch):
    for name in (
        "CLI_TELEMETRY_OPTOUT",
        "SYSTEM_GLOBALIZATION_INVARIANT",
        "CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE",
        "NOLOGO",
    ):
        monkeypatch.setenv(f"DOTNET_{name}", "1")
    monkeypatch.setenv("HOME", str(tmp_path))
    return shutil.which("dotnet", path=f"{TOOLS}/lib/dotnet") or pytest.skip("needs .NET in .venv/languages")


@pytest.mark.slow
def test_the_csharp_station_and_that_of_the_manual(tmp_path, model, dotnet):
    project = shutil.copytree(ROOT / "examples" / "csharp", tmp_path / "csharp")
    options = [
        "--source",
        tmp_path,
        "--disable-build-servers",
        "-warnaserror",
        "-p:NuGetAudit=false",
        f"-p:EdgeSdk={DIST}",
    ]
    build, station = [dotnet, "build", *options, "-o", tmp_path / "out"], [dotnet, tmp_path / "out" / "Station.dll"]
    subprocess.run(build, cwd=project, check=True)
    check_verdicts(station, model, 1)

    (project / "Program.cs").write_text(*blocks(ROOT / "docs" / "library.md", "csharp"))
    subprocess.run(build, cwd=project, check=True)
    for frame, verdict in ((CLEAN, "pass"), (BAD, "REJECT"), (BAD // 20, "REJECT")):
        model.with_name("frame.raw").write_bytes(frame.tobytes())
        assert subprocess.check_output(station, cwd=model.parent, text=True).splitlines()[-1] == verdict


@pytest.mark.slow
def test_the_csharp_file_compiles_for_the_net_framework(tmp_path, dotnet):
    api = next(ROOT.glob(".venv/net472/**/4.7.2-api"), None) or pytest.skip("needs the assemblies that .ci/run fetches")
    options = [
        "-nostdlib",
        "-noconfig",
        "-langversion:7.3",
        "-warnaserror",
        "-target:library",
        f"-r:{api}/mscorlib.dll",
    ]
    source, compiler = (
        ROOT / "edgesdk/csrc/library/EdgeSdk.cs",
        next(TOOLS.glob("lib/dotnet/sdk/*/Roslyn/bincore/csc.dll")),
    )
    subprocess.run([dotnet, compiler, *options, f"-out:{tmp_path}/EdgeSdk.dll", source], check=True)


@pytest.mark.slow
@pytest.mark.parametrize("tool", ["pkg-config", "cmake"])
def test_the_cpp_program(tmp_path, model, tool):
    if not shutil.which(tool):
        pytest.skip(f"needs {tool}")
    source, folder = ROOT / "examples" / "inspect_frame.cpp", built().parent
    if tool == "cmake":
        project = f"cmake_minimum_required(VERSION 3.10)\nproject(station CXX)\nadd_executable(station {source})\n"
        (tmp_path / "CMakeLists.txt").write_text(project + blocks(ROOT / "docs" / "library.md", "cmake")[0])
        subprocess.run(["cmake", f"-DCMAKE_PREFIX_PATH={DIST}", "."], cwd=tmp_path, check=True)
        subprocess.run(["cmake", "--build", tmp_path], check=True)
    else:
        flags = subprocess.check_output([tool, "--cflags", "--libs", folder / "edgesdk.pc"], text=True).split()
        strict = ["-std=c++11", "-Wall", "-Wextra", "-pedantic", "-Werror"]
        subprocess.run(["g++", *strict, source, *flags, f"-Wl,-rpath,{folder}", "-o", tmp_path / "station"], check=True)
    check_verdicts([tmp_path / "station"], model, 3)


@pytest.fixture
def plc():
    """A real Modbus server, and a client through which the test plays the PLC's program."""
    pytest.importorskip("pymodbus")
    from pymodbus.client import ModbusTcpClient
    from pymodbus.server import ModbusTcpServer
    from pymodbus.simulator import DataType, SimData, SimDevice

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    async def start():
        server = ModbusTcpServer(
            SimDevice(1, [SimData(0, count=3, datatype=DataType.REGISTERS)]), address=("127.0.0.1", port)
        )
        await server.serve_forever(background=True)
        return server

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    server = asyncio.run_coroutine_threadsafe(start(), loop).result(30)
    with ModbusTcpClient("127.0.0.1", port=port) as client:
        yield client, port
    asyncio.run_coroutine_threadsafe(server.shutdown(), loop).result(30)
    loop.call_soon_threadsafe(loop.stop)


def test_the_modbus_station_answers_each_trigger_and_silence_is_a_reject(plc):
    client, port = plc

    def verdict(part, seconds=30):
        client.write_register(0, part)
        give_up = time.monotonic() + seconds
        while (answer := client.read_holding_registers(1, count=2).registers)[0] != part:
            if time.monotonic() > give_up:
                return "silence"
            time.sleep(0.01)
        return answer[1]

    command = [sys.executable, ROOT / "examples" / "modbus_station.py", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as station:
        try:
            assert station.stdout.readline() == "Ready.\n"
            assert [verdict(part) for part in range(1, 7)] == [1, 2, 1, 1, 3, 1]
        finally:
            station.kill()
    assert verdict(7, seconds=0.3) == "silence"


@pytest.mark.slow
def test_the_modbus_station_reports_a_refused_verdict_and_connects_again_after_a_reset():
    pytest.importorskip("pymodbus")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        command = [sys.executable, ROOT / "examples" / "modbus_station.py", "--port", str(listener.getsockname()[1])]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as station:
            try:
                for replies in ([b"\3\2\0\1", b"\3\2\0\2", b"\x90\2"], [b"\3\2\0\2"], [b"\3\2\0\2"]):
                    with listener.accept()[0] as plc:
                        plc.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                        for reply in replies:
                            request = plc.recv(99)
                            plc.sendall(request[:4] + (len(reply) + 1).to_bytes(2, "big") + request[6:7] + reply)
                        plc.recv(99)
            finally:
                station.kill()
            said = station.stdout.read().splitlines()
    assert (said[0:5:2], "refuses" in said[1] and "No response" not in said[1]) == (["Ready."] * 3, True)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_the_systemd_unit_is_valid(tmp_path):
    unit = (ROOT / "examples" / "deploy" / "edgesdk.service").read_text()
    (tmp_path / "edgesdk.service").write_text(unit.replace("/opt/edgesdk/bin", os.fspath(Path(sys.executable).parent)))
    checked = subprocess.run(
        ["systemd-analyze", "verify", tmp_path / "edgesdk.service"], capture_output=True, text=True
    )
    assert (checked.returncode, "edgesdk.service" in checked.stderr) == (0, False)
