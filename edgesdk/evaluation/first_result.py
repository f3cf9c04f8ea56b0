"""The new process whose start `bench` times."""

import json
import os
from pathlib import Path

import numpy as np

from edgesdk.detector import Detector
from edgesdk.system.machine import peak_memory_bytes

FOLDER_VARIABLE = "EDGESDK_BENCH_FOLDER"
"""That folder holds the detector's options and a frame."""

if __name__ == "__main__":
    folder = Path(os.environ[FOLDER_VARIABLE])
    Detector(**json.loads((folder / "detector.json").read_text())).predict(np.load(folder / "frame.npy"))
    print(peak_memory_bytes(), flush=True)
