"""Publish a verdict for each frame of a camera, video or folder by MQTT.

    pip install paho-mqtt
    python examples/mqtt_station.py --broker 192.168.0.20 --bundle steel.edge rtsp://camera/line

TOPIC/verdict gets JSON, whose `verdict` is "pass", "reject" or "not inspected". A missing `frame` number is a frame
that was dropped, or whose message was lost. TOPIC/status is "running", until the broker sets it to "stopped" because
the station has gone. A subscriber must treat silence as a reject.
"""

import argparse
import json

from generated_line import moving_strip
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from edgesdk import Detector, demo

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("source", nargs="?", help="default: a generated strip")
parser.add_argument("--bundle", default=demo.BUNDLE)
parser.add_argument("--broker", default="127.0.0.1")
parser.add_argument("--port", type=int, default=1883)
parser.add_argument("--topic", default="line/station1")
arguments = parser.parse_args()
status = f"{arguments.topic}/status"

client = Client(CallbackAPIVersion.VERSION2)
client.will_set(status, "stopped", qos=1, retain=True)
client.on_connect = lambda *_: client.publish(status, "running", qos=1, retain=True)
client.max_queued_messages_set(1000)  # while the broker is away; they then come late, so look at their `time`

with Detector(arguments.bundle) as detector:
    client.connect(arguments.broker, arguments.port, keepalive=5)
    client.loop_start()
    sent = None
    try:
        for result in detector.stream(arguments.source or moving_strip(100), on_error="yield"):
            if result.error:
                outcome = {"verdict": "not inspected", "error": str(result.error)}
            else:
                outcome = {"verdict": "reject" if len(result.detections) else "pass", **result.detections.to_dict()}
            message = json.dumps({"frame": result.index, "time": result.time, **outcome})
            # Not retained: a new subscriber must not take an old pass for the part before it.
            sent = client.publish(f"{arguments.topic}/verdict", message, qos=1)
    finally:  # with no disconnect(), since that would cancel the will
        if sent:
            sent.wait_for_publish(5)
