"""Count each defect once as the strip moves, with supervision's annotators and ByteTrack.

    pip install supervision && pip install --no-deps trackers
    python examples/track_with_supervision.py --output tracked.mp4

supervision's tracker has moved to `trackers`. --no-deps keeps it from installing a second OpenCV.
"""

import argparse

import cv2
import supervision as sv
from generated_line import moving_strip
from trackers import ByteTrackTracker

from edgesdk import Detections, Detector, demo


def for_supervision(found: Detections) -> sv.Detections:
    data = {"class_name": found.class_name} | ({} if found.xywhr is None else {"xyxyxyxy": found.xyxyxyxy})
    return sv.Detections(found.xyxy, found.mask, found.confidence, found.class_id, data=data)


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--output", default="tracked.mp4")
parser.add_argument("--frames", type=int, default=150)
arguments = parser.parse_args()

tracker = ByteTrackTracker(track_activation_threshold=0.4, high_conf_det_threshold=0.4)
boxes, labels, seen = sv.BoxAnnotator(), sv.LabelAnnotator(), set()
with Detector(demo.BUNDLE) as detector, sv.VideoSink(arguments.output, sv.VideoInfo(*demo.FRAME_SIZE, 25)) as video:
    for result in detector.stream(moving_strip(arguments.frames)):
        tracked = tracker.update(for_supervision(result.detections))
        tracked = tracked[tracked.tracker_id >= 0]  # a new box gets its id once it is seen again
        seen.update(tracked.tracker_id)
        texts = [f"{data['class_name']} {number}" for *_, number, data in tracked]
        picture = boxes.annotate(cv2.cvtColor(result.frame, cv2.COLOR_GRAY2BGR), tracked)
        video.write_frame(labels.annotate(picture, tracked, texts))
print(f"{len(seen)} defects in {arguments.frames} frames")
