"""Inspect the frames of a Basler camera. Without --serial, pylon's emulator plays a generated frame.

pip install pypylon
python examples/basler_camera.py --bundle steel.edge --serial 24001234
"""

import argparse
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from pypylon import pylon

from edgesdk import Detector, Tagged, demo
from edgesdk.images import write_image
from edgesdk.synthetic import steel_strip


def open_camera(serial: str | None, scratch: Path) -> pylon.InstantCamera:
    wanted = pylon.DeviceInfo()
    if serial:
        wanted.SetSerialNumber(serial)
    else:
        os.environ["PYLON_CAMEMU"] = "1"
        wanted.SetDeviceClass("BaslerCamEmu")
    camera = pylon.InstantCamera(pylon.TlFactory.GetInstance().CreateFirstDevice(wanted))
    camera.Open()
    camera.PixelFormat.Value = "Mono8"
    if not serial:
        write_image(scratch / "frame.png", steel_strip(*demo.FRAME_SIZE, seed=2).image)
        camera.Width.Value, camera.Height.Value = demo.FRAME_SIZE
        camera.TestImageSelector.Value, camera.ImageFileMode.Value = "Off", "On"
        camera.ImageFilename.Value = str(scratch / "frame.png")
    return camera


def frames(camera: pylon.InstantCamera, count: int) -> Iterator[Tagged]:
    """A frame that arrives incomplete is passed on as None, so that it is reported and not skipped."""
    camera.StartGrabbingMax(count, pylon.GrabStrategy_OneByOne)
    try:
        while camera.IsGrabbing():
            with camera.RetrieveResult(5000, pylon.TimeoutHandling_ThrowException) as grab:
                yield Tagged(grab.Array if grab.GrabSucceeded() else None, grab.BlockID)
    finally:
        camera.Close()


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--bundle", default=demo.BUNDLE)
parser.add_argument("--serial", help="the camera's serial number")
parser.add_argument("--frames", type=int, default=20)
arguments = parser.parse_args()

with Detector(arguments.bundle) as detector, tempfile.TemporaryDirectory() as folder:
    last = None
    for result in detector.stream(
        frames(open_camera(arguments.serial, Path(folder)), arguments.frames), on_error="yield"
    ):
        if last is not None and result.tag > last + 1:  # the camera counts the frames that never arrived too
            print(f"frames {last + 1} to {result.tag - 1}: not inspected, since they were lost")
        verdict = f"not inspected: {result.error}" if result.error else f"{len(result.detections)} defects"
        print(f"frame {result.tag}: {verdict}")
        last = result.tag
