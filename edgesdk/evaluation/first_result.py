"""The new process whose start `bench` times. Its working folder holds the detector's options and a frame."""

import json
from pathlib import Path

import numpy as np

from edgesdk.detector import Detector
from edgesdk.system.machine import peak_memory_bytes

if __name__ == "__main__":
    Detector(**json.loads(Path("detector.json").read_text())).predict(np.load("frame.npy"))
    print(peak_memory_bytes(), flush=True)
