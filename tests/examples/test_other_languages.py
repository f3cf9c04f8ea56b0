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
from tests.server.served import served
from tests.support import ROOT, run_cli

TOOLS = ROOT / ".venv" / "languages"
CLEAN, BAD = (steel_strip(640, 320, seed=2, defects=count).image for count in (0, 3))


def outcomes(command, folder, channels):
    """For a clean part, a bad one and a dead lamp."""
    for frame in (CLEAN, BAD, BAD // 20):
        (folder / "frame.raw").write_bytes(np.dstack([frame] * channels).tobytes())
        yield subprocess.run([*command, folder / "frame.raw", "640", "320"], capture_output=True, text=True, timeout=60)


@pytest.fixture(scope="module")
def found():
    with Detector(demo.BUNDLE) as detector:
        return detector.predict(BAD)


@pytest.mark.slow
def test_the_csharp_client(tmp_path, found, monkeypatch):
    pytest.importorskip("fastapi")
    dotnet = shutil.which("dotnet", path=f"{TOOLS}/lib/dotnet") or pytest.skip("needs .NET in .venv/languages")
    for name in (
        "CLI_TELEMETRY_OPTOUT",
        "SYSTEM_GLOBALIZATION_INVARIANT",
        "CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE",
        "NOLOGO",
    ):
        monkeypatch.setenv(f"DOTNET_{name}", "1")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("EDGESDK_TOKEN", "0123456789abcdef")
    project = shutil.copytree(ROOT / "examples" / "csharp", tmp_path / "csharp")
    build = [
        dotnet,
        "build",
        "--source",
        tmp_path,
        "--disable-build-servers",
        "-warnaserror",
        "-p:NuGetAudit=false",
        "-o",
        tmp_path / "out",
    ]
    subprocess.run(build, cwd=project, check=True)
    with served(demo.BUNDLE) as server:
        command = [dotnet, tmp_path / "out" / "Station.dll", f"http://127.0.0.1:{server.port}/"]
        clean, bad, dark = outcomes(command, tmp_path, 1)
    assert [each.returncode for each in (clean, bad, dark, next(outcomes(command, tmp_path, 1)))] == [0, 1, 2, 2]
    assert [line.split()[0] for line in bad.stdout.splitlines()] == [*found.class_name, "REJECT"]
    assert "too dark" in dark.stdout


@pytest.mark.slow
def test_the_cpp_program(tmp_path, found):
    header = next(TOOLS.glob("include/**/onnxruntime_cxx_api.h"), None) or pytest.skip(
        "needs onnxruntime-cpp in .venv/languages"
    )
    run_cli("export", demo.BUNDLE, "--to", "onnx", "--whole", "-o", tmp_path / "steel.onnx")
    libraries = [f"-L{TOOLS}/lib", f"-Wl,-rpath,{TOOLS}/lib", "-lonnxruntime"]
    source = ROOT / "examples" / "inspect_frame.cpp"
    subprocess.run(
        ["g++", "-std=c++17", "-Wall", "-Werror", source, f"-I{header.parent}", *libraries, "-o", tmp_path / "run"],
        check=True,
    )
    clean, bad, dark = outcomes([tmp_path / "run", tmp_path / "steel.onnx"], tmp_path, 3)
    assert [each.returncode for each in (clean, bad, dark)] == [0, 1, 2]
    rows = np.loadtxt(bad.stdout.splitlines())
    np.testing.assert_allclose(rows, np.column_stack([found.class_id, found.confidence, found.xyxy]), atol=0.01)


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
