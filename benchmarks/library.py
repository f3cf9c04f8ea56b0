"""The C library beside Python's `predict` and beside ONNX Runtime's C API on `export --whole`, in FP32.

make library
micromamba create -p build/onnxruntime -c conda-forge 'onnxruntime-cpp=*=*cpu'
python -m benchmarks.library BUNDLE FRAMES [ONNX_RUNTIME_FOLDER]
"""

import contextlib
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.interleaving import interleaved_ms
from benchmarks.markdown import print_markdown
from benchmarks.workloads import ROOT
from edgesdk import Detector
from edgesdk.converters.exporters import export
from edgesdk.evaluation import first_result
from edgesdk.images import list_images
from edgesdk.images.frame import as_frame

THREADS, FRAMES, ROUNDS = 2, 10, 15
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}


def built(program: Path, library: Path, *flags: str) -> Path:
    source = ROOT / "benchmarks" / "library.cpp"
    subprocess.run(["g++", "-O2", source, *flags, f"-L{library}", f"-Wl,-rpath,{library}", "-o", program], check=True)
    return program


def start(command: list[str]) -> tuple[float, float]:
    """The milliseconds from a new process to its first result, and its peak memory in MB."""
    begun = time.perf_counter()
    with subprocess.Popen(command, **PIPES) as process:
        first, elapsed = process.stdout.readline(), time.perf_counter() - begun
        return 1000 * elapsed, float(first) / 1e6 if command[0] == sys.executable else float(process.stdout.readline())


def main(bundle: Path, folder: Path, runtime: Path = ROOT / "build" / "onnxruntime") -> None:
    frames = [as_frame(file).to_bgr() for file in list_images(folder)[::7][:FRAMES]]
    options = {"bundle": str(bundle), "backend": "native", "precision": "fp32", "threads": THREADS}
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as running:
        work, dist, os.environ[first_result.FOLDER_VARIABLE] = Path(name), ROOT / "dist" / "library", name
        (work / "detector.json").write_text(json.dumps(options))
        np.save(work / "frame.npy", frames[0]), np.array(frames).tofile(work / "frames")
        given = [str(each) for each in (work / "frames", *frames[0].shape[1::-1], THREADS)]
        ours = built(work / "ours", dist / f"linux-{platform.machine()}", f"-I{dist}/include", "-ledgesdk")
        header = next(runtime.glob("include/**/onnxruntime_cxx_api.h"))
        theirs = built(work / "theirs", runtime / "lib", "-DWHOLE", f"-I{header.parent}", "-lonnxruntime")
        commands = {
            "The C library": [ours, *export(bundle, work, to="native", precision="fp32"), *given],
            "ONNX Runtime's C API": [theirs, *export(bundle, work, to="onnx", whole=True), *given],
        }
        detector, tools = running.enter_context(Detector(**options)), {}
        for tool, command in commands.items():
            process = running.enter_context(subprocess.Popen(command, **PIPES))
            process.stdout.readline(), process.stdout.readline()
            tools[tool] = lambda _, process=process: print(file=process.stdin) or int(process.stdout.readline())
        tools["`predict`"] = lambda _: sum(len(detector.predict(frame)) for frame in frames)
        commands["`predict`"] = [sys.executable, "-m", first_result.__name__]
        boxes, times = {tool: run(None) for tool, run in tools.items()}, interleaved_ms(tools, [None], ROUNDS)
        starts = np.array([[start(command) for command in commands.values()] for _ in range(ROUNDS)])
    rows = [
        (tool, boxes[tool], f"{times[tool] / len(frames):.2f}", *(f"{statistics.median(each):.0f}" for each in own))
        for tool, own in zip(tools, starts.transpose(1, 2, 0), strict=True)
    ]
    print_markdown(["", "Boxes", "A frame, ms", "First result, ms", "Peak MB"], rows)


if __name__ == "__main__":
    main(*(Path(argument).absolute() for argument in sys.argv[1:]))
