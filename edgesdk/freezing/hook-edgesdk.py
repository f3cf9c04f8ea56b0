"""edgesdk imports its back ends and its commands by name, which PyInstaller cannot follow."""

import importlib.util

from PyInstaller.utils.hooks import collect_data_files, collect_dynamic_libs, collect_submodules

# A frozen application inspects. Converting and training would bring onnx and torch along, and serving FastAPI.
excludedimports = ["edgesdk.converters", "edgesdk.zoo", "edgesdk.server", "edgesdk.freezing"]
hiddenimports = collect_submodules("edgesdk", lambda name: not name.startswith(tuple(excludedimports)))
datas = collect_data_files("edgesdk.demo", includes=["*.edge"])
binaries = []
# Cached programs are tied to the text of these sources.
module_collection_mode = {"edgesdk.runtimes.native": "pyz+py", "edgesdk.bundle": "pyz+py"}

for _package in ("openvino", "onnxruntime", "tensorrt", "tensorrt_rtx"):
    hiddenimports += [_package] if importlib.util.find_spec(_package) else []
if "openvino" in hiddenimports:  # it loads its plug-ins by their paths
    binaries += collect_dynamic_libs("openvino", search_patterns=["*.dll", "*.so", "*.so.*"])
if "tensorrt" in hiddenimports or "tensorrt_rtx" in hiddenimports:
    hiddenimports += collect_submodules("cuda.bindings")
