"""Our calls against NVIDIA's real Python bindings, with no GPU.

Our code runs on the double, which notes each use. The uses are held against each version's real classes, and a trace
shows that no attribute access of the modules that touch TensorRT was left out.
"""

import contextlib
import dis
import functools
import importlib.util
import inspect
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from edgesdk import Detector
from edgesdk.runtimes import open_runtime
from edgesdk.runtimes.tensorrt import builder, engine, library
from tests.runtimes.tensorrt import models
from tests.runtimes.tensorrt.driver_double import Card
from tests.runtimes.tensorrt.machines import VERSIONS, doubled
from tests.support import COLOURS, ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="builds Linux libraries")

HERE = Path(__file__).parent
MODULES = (builder, engine, library)
# What a parameter's annotation may be, for each of our types that is not one of TensorRT's.
ACCEPTS = {
    "int": "int|SupportsInt",
    "bytes": "[bB]uffer",
    "str": "str",
    "bool": "bool",
    "NoneType": "None|str",  # a null char pointer
}


def installed(name):
    folder = ROOT / ".venv" / "tensorrt" / name
    if not folder.is_dir():
        pytest.skip(f"needs the {name} bindings that `make install` fetches")
    return folder


def run(*command, **environment):
    done = subprocess.run(command, env=os.environ | environment, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def real_api(version, folder):
    if version == "rtx":
        if not importlib.util.find_spec("tensorrt_rtx_bindings"):
            pytest.skip("needs TensorRT for RTX")
        return json.loads(run(sys.executable, HERE / "describe_bindings.py", "tensorrt_rtx_bindings"))
    # The binding imports once each library that it links exists, and defines its entry points.
    binding = installed(version) / "tensorrt_bindings" / "tensorrt.so"
    symbols = re.findall(r" U (_ZN\d+nv\w+|(?:create|get|init)[A-Z]\w+)$", run("nm", "-Du", binding), re.MULTILINE)
    (folder / "empty.c").write_text("".join(f"void {symbol}(void) {{}}\n" for symbol in symbols))
    run("cc", "-shared", "-fPIC", "-o", folder / "empty.so", folder / "empty.c")
    for name in re.findall(r"NEEDED.*\[(libnv.+)\]", run("readelf", "-d", binding)):
        shutil.copy(folder / "empty.so", folder / name)
    paths = {"PYTHONPATH": str(binding.parent.parent), "LD_LIBRARY_PATH": str(folder)}
    return json.loads(run(sys.executable, HERE / "describe_bindings.py", "tensorrt_bindings", **paths))


def use_everything(version, cache):
    """Every path of ours on one version. Returns what it used of TensorRT."""
    with pytest.MonkeyPatch.context() as patch, doubled(Card(capability=(13, 0)), version=version) as machine:
        patch.setenv("EDGESDK_CACHE", str(cache))
        patch.setattr(builder, "REPORT_EVERY_SECONDS", 1e-4)
        machine.trt._while_building = lambda: threading.Event().wait(0.01)
        for _ in range(2):
            Detector(COLOURS, backend="tensorrt").close()
        runtime = open_runtime("tensorrt")
        build = functools.partial(builder.build_engine, runtime.library, runtime.gpu)
        build(models.INT8_WITH_FP16)
        runtime.library.logger.log(machine.trt.ILogger.Severity.WARNING, "across different models of devices")
        machine.trt._failing.add("build_serialized_network")
        for model in (models.INT8, models.UNKNOWN_OPERATOR):
            with pytest.raises(RuntimeError):
                build(model)
    return machine.trt._uses


def mismatch(classes, how, owner, name, arguments=(), result=None):
    member = classes.get(owner, {}).get(name)
    if member is None:
        return "is missing"
    if how == "set":
        return None if member["settable"] else "is read-only"
    if how == "get":
        return "is a method" if member["doc"] and f"{name}(" in member["doc"] else None
    signatures = re.findall(rf"{name}\(self: [\w.]+(.*)\) -> (\S+)", member["doc"])
    for parameters, returned in signatures:
        parameters = re.split(r", \w+: ", parameters)[1:]
        if (
            len(arguments) <= len(parameters)
            and all(" = " in parameter for parameter in parameters[len(arguments) :])
            and all(re.search(rf"\b({ACCEPTS.get(a, a)})\b", p) for a, p in zip(arguments, parameters, strict=False))
            and (result == "NoneType" or re.search(rf"\bI?{result}\b", returned))  # C++ says IParserError
        ):
            return None
    return f"is called with {arguments} and gives {result}, but has {signatures}"


@pytest.mark.parametrize("version", VERSIONS)
def test_every_use_fits_the_real_binding(version, tmp_path):
    api = real_api(version, tmp_path)
    assert api["version"] == VERSIONS[version]
    uses = use_everything(version, tmp_path)
    assert len(uses) > 30
    assert not [(*use[1:3], problem) for use in uses if (problem := mismatch(api["classes"], *use))]

    wrong = [
        ("call", "IExecutionContext", "execute_async_v3", (), "bool"),
        ("call", "IExecutionContext", "execute_async_v3", ("str",), "bool"),
        ("call", "IExecutionContext", "execute_async_v3", ("int",), "int"),
        ("set", "ICudaEngine", "num_io_tensors"),
        ("get", "NetworkDefinitionCreationFlag", "STRONGLY_TYPED" if version == "8.6" else "EXPLICIT_PRECISION"),
    ]
    assert all(mismatch(api["classes"], *use) for use in wrong)


def attribute_accesses(code):
    """Each one in this code's functions: where it is in the bytecode, and where in the source."""
    found = {}
    for inner in filter(inspect.iscode, code.co_consts):
        found |= attribute_accesses(inner)
    if code.co_flags & inspect.CO_NEWLOCALS:
        lines = {offset: line for start, end, line in code.co_lines() for offset in range(start, end)}
        for step in dis.get_instructions(code):
            if step.opname in ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR"):
                found[code, step.offset] = Path(code.co_filename).name, lines[step.offset], step.argval
    return found


@contextlib.contextmanager
def tracing(files):
    ran = set()

    def trace(frame, event, argument):
        if frame.f_code.co_filename not in files:
            return None
        frame.f_trace_opcodes = True
        ran.add((frame.f_code, frame.f_lasti))
        return trace

    before = sys.gettrace(), threading.gettrace()
    sys._getframe().f_trace_opcodes = True  # Python 3.12 wants it before tracing starts
    sys.settrace(trace)
    threading.settrace(trace)
    try:
        yield ran
    finally:
        sys.settrace(before[0])
        threading.settrace(before[1])


def test_no_use_escapes_the_check(tmp_path):
    files = {module.__file__ for module in MODULES}
    accesses = {}
    for module in MODULES:
        accesses |= attribute_accesses(module.__loader__.get_code(module.__name__))
    with tracing(files) as ran:
        for version in VERSIONS:
            use_everything(version, tmp_path)
    missed = set(accesses.values()) - {accesses[step] for step in ran if step in accesses}
    assert len(accesses) > 200
    # The words of the errors that refuse a machine. None is an attribute of one of TensorRT's objects.
    lines = inspect.getsource(library).splitlines()
    assert all(
        file == "library.py" and re.search(rf"{{(self|gpu)\.{name}}}", lines[line - 1]) for file, line, name in missed
    ), missed

    others = [file for file in Path(library.__file__).parent.glob("*.py") if str(file) not in files]
    assert not [file.name for file in others if re.search(r"\.trt\b|create_context|\._held", file.read_text())]


@pytest.mark.slow
@pytest.mark.parametrize("major", [12, 13])
def test_the_gpu_tests_pass_through_the_real_cuda_bindings(major, tmp_path):
    """On a libcuda of ours: this proves the names, arguments and results of our calls, not the driver."""
    paths = {"LD_LIBRARY_PATH": str(tmp_path)} | ({"PYTHONPATH": str(installed("cuda12"))} if major == 12 else {})
    pytest.importorskip("cuda.bindings")
    version = run(sys.executable, "-c", "import cuda.bindings as b; print(b.__version__)", **paths)
    if not version.startswith(f"{major}."):
        pytest.skip(f"needs cuda-bindings {major}")
    run("cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", tmp_path / "libcuda.so.1", HERE / "libcuda_stub.c")
    pytest_gpu = ("-m", "pytest", "-m", "gpu", "-q", "-W", "error::DeprecationWarning", HERE / "test_cuda.py")
    assert re.search(r"^\d+ passed, \d+ deselected in", run(sys.executable, *pytest_gpu, **paths), re.MULTILINE)
