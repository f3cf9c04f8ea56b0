"""A station that takes its trigger from a PLC, and gives its verdict back, over Modbus TCP.

    pip install pymodbus
    python examples/modbus_station.py --plc 192.168.0.10

The PLC is the Modbus server, with three holding registers:

    0  The PLC writes the part's number here, from 1 to 65535. A new number is the trigger.
    1  The station writes that number back,
    2  together with its verdict: 1 for a pass, 2 for defects, 3 for a part that was not inspected.

The PLC must pass a part only if, in time, register 1 holds this part's number and register 2 holds 1. So silence is a
reject, and so is a late verdict. Replace `grab` with your camera's SDK.
"""

import argparse
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pymodbus.client import ModbusTcpClient
from pymodbus.exceptions import ModbusException

from edgesdk import Detector, demo
from edgesdk.synthetic import steel_strip

TRIGGER, ANSWER = 0, 1
PASS, DEFECTS, NOT_INSPECTED = 1, 2, 3


def grab(part: int) -> NDArray[np.uint8]:
    """Every third part has defects, and the lamp fails at every fifth."""
    frame = steel_strip(*demo.FRAME_SIZE, seed=part, defects=2 * (part % 3 == 2)).image
    return frame // 20 if part % 5 == 0 else frame


def verdict_for(detector: Detector, part: int) -> int:
    try:
        return DEFECTS if len(detector.predict(grab(part))) else PASS
    except Exception as error:
        print(f"part {part}: {error}", flush=True)
        return NOT_INSPECTED


def accepted(reply: Any) -> Any:
    if reply.isError():
        raise ModbusException(str(reply))
    return reply


def run(detector: Detector, plc: ModbusTcpClient) -> None:
    last = None
    while True:
        try:
            (part,) = accepted(plc.read_holding_registers(TRIGGER)).registers
            if last is None:  # a part that was triggered while the station was away has moved on
                print("Ready.", flush=True)
            elif part != last:
                # In one request, so that the PLC never sees this number with the last part's verdict.
                accepted(plc.write_registers(ANSWER, [part, verdict_for(detector, part)]))
            last = part
            time.sleep(0.005)
        except (ModbusException, OSError) as error:
            print(f"The PLC refuses or does not answer: {error}", flush=True)
            plc.close()  # some releases of pymodbus would go on using a connection that was reset
            last = None
            time.sleep(1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bundle", default=demo.BUNDLE, help="converted with --data, so that it knows the exposure")
    parser.add_argument("--plc", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=502)
    arguments = parser.parse_args()
    with Detector(arguments.bundle, check_exposure=True) as opened:
        run(opened, ModbusTcpClient(arguments.plc, port=arguments.port, timeout=1, retries=0))
