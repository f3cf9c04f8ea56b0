"""Inspect an endless strip from a line-scan camera, and keep a picture of each defect.

python examples/line_scan.py --evidence defects/
"""

import argparse
from pathlib import Path

from edgesdk import Detector, demo
from edgesdk.images import write_image
from edgesdk.synthetic import steel_strip

MM_ACROSS, MM_ALONG = 0.2, 0.25

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--evidence", type=Path, default="defects")
arguments = parser.parse_args()

# Your camera's buffers go here, of any height. Give None for one that was lost.
chunks = (steel_strip(1280, 250, seed=seed, scale=1).image for seed in range(16))

with Detector(demo.BUNDLE, pixel_size=(MM_ACROSS, MM_ALONG)) as detector:
    for part in detector.strip(chunks):
        if part.error:
            print(f"Hold this length. {part.error}")
            continue
        for box, (width, length), crop in zip(part.detections, part.detections.size_mm, part.crops(), strict=True):
            row = part.first_row + round(box.xyxy[1])
            print(f"{row * MM_ALONG / 1000:.3f} m: {box.class_name}, {width:.1f} x {length:.1f} mm")
            write_image(arguments.evidence / f"{row}-{box.xyxy[0]:.0f}-{box.class_id}.png", crop)
