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

from edgesdk import Detector, SourceError, Tagged, demo
from edgesdk.images import write_image
from edgesdk.synthetic import steel_strip

NO_ID, LAST_GIGE_ID = 2**64 - 1, 65535


def open_camera(serial: str | None, scratch: Path) -> pylon.InstantCamera:
    wanted = pylon.DeviceInfo()
    if serial:
        wanted.SetSerialNumber(serial)
    else:
        os.environ["PYLON_CAMEMU"] = "1"
        wanted.SetDeviceClass("BaslerCamEmu")
    camera = pylon.InstantCamera(pylon.TlFactory.GetInstance().CreateFirstDevice(wanted))
    # pylon's default configuration would turn the camera's trigger off.
    camera.RegisterConfiguration(
        pylon.ConfigurationEventHandler(), pylon.RegistrationMode_ReplaceAll, pylon.Cleanup_Delete
    )
    camera.Open()
    camera.AcquisitionMode.Value, camera.PixelFormat.Value = "Continuous", "Mono8"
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
            with camera.RetrieveResult(500, pylon.TimeoutHandling_Return) as grab:
                if grab.IsValid():
                    yield Tagged(grab.Array if grab.GrabSucceeded() else None, grab.BlockID)
                elif camera.IsCameraDeviceRemoved():  # or else it just waits for its trigger
                    raise SourceError("The camera was removed.")
    finally:
        camera.Close()


def lost_between(last: int, this: int) -> int:
    """The camera numbers the frames that never arrived too. On GigE, the numbers start again at 1 after 65,535."""
    return this - last - 1 + (LAST_GIGE_ID if this < last <= LAST_GIGE_ID else 0)


def run(detector: Detector, camera: pylon.InstantCamera, count: int) -> None:
    last, without_id = None, 0
    for result in detector.stream(frames(camera, count), on_error="yield"):
        if result.tag == NO_ID:
            without_id += 1
        else:
            if last is not None and (lost := lost_between(last, result.tag) - without_id) > 0:
                print(f"{lost} frames: not inspected, since they were lost")
            last, without_id = result.tag, 0
        verdict = f"not inspected: {result.error}" if result.error else f"{len(result.detections)} defects"
        print(f"frame {result.index}: {verdict}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bundle", default=demo.BUNDLE)
    parser.add_argument("--serial", help="the camera's serial number")
    parser.add_argument("--frames", type=int, default=20)
    arguments = parser.parse_args()
    with Detector(arguments.bundle) as opened, tempfile.TemporaryDirectory() as folder:
        run(opened, open_camera(arguments.serial, Path(folder)), arguments.frames)
