import time
from pathlib import Path
from typing import Any

import click

from edgesdk.bundle import read_bundle
from edgesdk.cli.options import bundle_argument, detector_options, json_option
from edgesdk.cli.output import print_json, print_table
from edgesdk.detector import Detector
from edgesdk.evaluation.benchmark import int8_speedup, warn_if_int8_is_slower
from edgesdk.runtimes.cache import cache_folder
from edgesdk.runtimes.choice import CpuChoice
from edgesdk.runtimes.step_down import forget_step_downs


@click.command("warm")
@bundle_argument
@json_option
@detector_options
def command(bundle: Path, as_json: bool, **options: Any) -> None:
    """Compile a bundle now, to make its first start faster.

    Run it on the device, as the user or with the EDGESDK_CACHE of the program that will inspect. It starts the
    detector twice, and the second time is what that program will see. It also times the CPU back ends again, and INT8
    against float, so run it while the machine is idle. On a GPU it tries again whatever had failed there.

    \b
    Example:
      edgesdk warm steel.edge
    """
    CpuChoice(read_bundle(bundle), options.get("precision"), options.get("threads")).forget()
    forget_step_downs()
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        with Detector(bundle, **options) as detector:
            seconds.append(round(time.perf_counter() - start, 2))
    result = {
        "backend": detector.backend,
        "device": detector.device,
        "precision": detector.precision,
        "first_load_s": seconds[0],
        "next_load_s": seconds[1],
        "cache": str(cache_folder() or "none"),
    }
    if detector.precision == "int8":
        # A region or tiles need a real frame, and do not change which precision is the faster.
        shared: dict[str, Any] = {name: options[name] for name in ("backend", "device", "threads") if name in options}
        speedup, other = int8_speedup(bundle, **shared)
        result["int8_speedup"] = round(speedup, 2)
        warn_if_int8_is_slower(speedup, other)
    if as_json:
        print_json(result)
    else:
        print_table(result.items())
