"""Converts a real checkpoint, and records its boxes for other platforms: python -m tests.platforms.record FOLDER"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np

import edgesdk
from edgesdk.images import list_images
from tests.support import ROOT

if __name__ == "__main__":
    folder, data = Path(sys.argv[1]), ROOT.parent / "shared" / "data"
    if not (checkpoint := data / "models" / "yolo11n-neu-det.pt").exists():
        sys.exit(0)
    edgesdk.convert(checkpoint, folder / "steel.edge", data=data / "neu-det", precision="int8", max_drop=0.03)
    files = [Path(shutil.copy(file, folder)) for file in list_images(data / "neu-det" / "images" / "val")[20::45]]
    for precision in ("fp32", "int8"):
        with edgesdk.Detector(folder / "steel.edge", backend="native", precision=precision) as detector:
            found = {file.name: detector.predict(file) for file in files}
        rows = {name: np.column_stack([one.xyxy, one.confidence, one.class_id]).tolist() for name, one in found.items()}
        (folder / f"{precision}.json").write_text(json.dumps(rows))
