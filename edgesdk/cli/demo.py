from pathlib import Path
from typing import Any

import click
import msgspec

from edgesdk import demo
from edgesdk.cli.bench import print_benchmark
from edgesdk.cli.options import PATH, detector_options, json_option
from edgesdk.cli.output import print_json, print_table
from edgesdk.detector import Detector
from edgesdk.evaluation.benchmark import benchmark
from edgesdk.images import write_image
from edgesdk.shapes.boxes import pairwise_iou

_NOTICE = "These frames are synthetic, and so is all that the model was trained on. It will not find real defects."


@click.command("demo")
@click.option("--bundle", type=PATH, default=demo.BUNDLE, help="Another conversion of the demo model.")
@click.option("--frames", type=click.IntRange(1, 1000), default=6, show_default=True, help="How many to generate.")
@click.option("--save", type=PATH, metavar="FOLDER", help="Draw the boxes, and write the pictures here.")
@json_option
@detector_options
def command(bundle: Path, frames: int, save: Path | None, as_json: bool, **options: Any) -> None:
    """Inspect synthetic steel with a small packaged model, and time it.

    \b
    Example:
      edgesdk demo --save drawn/
    """
    from edgesdk.synthetic import NAMES, steel_strip  # OpenCV, which `edgesdk --help` should not wait for

    strips = [steel_strip(*demo.FRAME_SIZE, seed=seed) for seed in range(frames)]
    with Detector(bundle, **options) as detector:
        results = detector.predict_batch([strip.image for strip in strips])
    rows, planted, found = [], 0, 0
    for index, (strip, result) in enumerate(zip(strips, results, strict=True)):
        names = [NAMES[class_id] for class_id in strip.class_ids]
        overlapping = pairwise_iou(strip.boxes, result.xyxy) >= 0.5
        found += sum(name in result.class_name[row] for name, row in zip(names, overlapping, strict=True))
        planted += len(names)
        boxes = sorted(f"{box.class_name} {box.confidence:.2f}" for box in result)
        rows.append((index, ", ".join(sorted(names)), ", ".join(boxes) or "nothing"))
        if save:
            write_image(save / f"synthetic-{index}.png", result.draw(strip.image))
    timing = benchmark(bundle, [strip.image for strip in strips], **options)
    timing = msgspec.structs.replace(timing, generated_frames=True)

    if as_json:
        outcome = {"synthetic": True, "planted": planted, "found": found}
        print_json({**outcome, "frames": [result.to_dict() for result in results], "benchmark": timing})
        return
    click.echo(f"{_NOTICE}\n")
    print_table(rows, header=("frame", "planted", "found"))
    pictures = f"The pictures are in {save}." if save else "--save FOLDER writes the pictures."
    click.echo(f"\nFound {found} of {planted} planted defects. {pictures}\n")
    print_benchmark(timing)
