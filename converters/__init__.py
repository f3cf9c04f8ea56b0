"""From a trained model to a verified bundle. Runs on the workstation."""

from edgesdk.system.telemetry import opt_out

opt_out()  # onnxsim and torch import ONNX Runtime by themselves
