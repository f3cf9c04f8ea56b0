"""From a trained model to a verified bundle. Runs on the workstation."""

from edgesdk.runtimes.onnxruntime_faults import check_safe_to_import
from edgesdk.system.telemetry import opt_out

opt_out()  # onnxsim and torch import ONNX Runtime by themselves
check_safe_to_import()  # onnxsim imports ONNX Runtime by itself
