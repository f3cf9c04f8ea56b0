"""The contents of each runtime's native files."""

import json
import tempfile
from pathlib import Path

from edgesdk.converters.exporters.standalone import Standalone
from edgesdk.runtimes import Executable
from edgesdk.system.telemetry import import_without_telemetry


def onnx_model(network: Standalone, compiled: Executable) -> list[bytes]:
    return [network.model]


def is_our_onnx(path: Path) -> bool:
    with path.open("rb") as file:
        return b"\x12\x07edgesdk" in file.read(16)  # the producer's name, the second field of a model


def openvino_ir(network: Standalone, compiled: Executable) -> list[bytes]:
    ov = import_without_telemetry("openvino")
    model = ov.Core().read_model(network.model)
    for key, value in network.text_metadata.items():
        model.set_rt_info(value, ["model_info", key])
    with tempfile.TemporaryDirectory(prefix="edgesdk-") as folder:
        structure = Path(folder, "model.xml")
        ov.save_model(model, structure, compress_to_fp16=False)
        return [structure.read_bytes(), structure.with_suffix(".bin").read_bytes()]


def tensorrt_engine(network: Standalone, compiled: Executable) -> list[bytes]:
    """An engine has no place for metadata, and a header before it would stop trtexec and Triton from loading it."""
    return [compiled.serialize(), json.dumps(network.metadata, indent=2).encode()]
