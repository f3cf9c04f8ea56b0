"""A coil in uneven chunks, beside tiling the whole coil at once.

python -m benchmarks.strip
"""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.contenders import bundle_of
from benchmarks.interleaving import interleaved_ms
from benchmarks.markdown import print_markdown
from benchmarks.mosaics import write_mosaics
from benchmarks.workloads import WORKLOADS
from edgesdk import Detections, Detector
from edgesdk.datasets import Label, LabelledSet, Sample, load_labelled_set
from edgesdk.detections import concatenated, moved
from edgesdk.evaluation import evaluate
from edgesdk.evaluation.scores import MAP_CONF
from edgesdk.images import read_image


def row_for(name: str, scale: float) -> list[str]:
    """The coil is the set's mosaics, one below the other. Its chunks have from 50 to 2,000 rows."""
    workload = WORKLOADS[name]
    assert workload.labelled is not None
    with tempfile.TemporaryDirectory() as folder:
        mosaics = write_mosaics(load_labelled_set(workload.labelled), Path(folder), seed=0)
        coil, labels = np.vstack([read_image(sample.image)[..., 0] for sample in mosaics.samples]), []
        for number, sample in enumerate(mosaics.samples):
            boxes = sample.boxes + np.array([0, number * sample.size[1]] * 2)
            labels += map(Label, sample.class_ids.tolist(), map(tuple, boxes.tolist()))
    size, whole = coil.shape[::-1], Sample(Path(), tuple(labels))
    whole.note_size(size)
    cuts = np.cumsum(np.random.default_rng(0).integers(50, 2000, len(coil)))
    chunks = np.split(coil, cuts[cuts < len(coil)])

    with Detector(bundle_of(workload), tile=True, tile_scale=scale, precision="fp32") as detector:

        def in_chunks(**options: Any) -> Detections:
            parts = detector.strip(chunks, **options)
            return concatenated([moved(part.detections, 0, part.first_row, size) for part in parts])

        truth = LabelledSet(mosaics.names, [whole]).in_order_of(detector.names)
        truth.samples[0].note_size(size)
        scores = [
            evaluate([found], truth).map50
            for found in (detector.predict(coil, conf=MAP_CONF), in_chunks(conf=MAP_CONF))
        ]
        tiled, stripped = interleaved_ms(
            {0: lambda _: detector.predict(coil), 1: lambda _: in_chunks()}, [None], 3
        ).values()
    return [f"{scale:g}", "{}x{}".format(*size), *(f"{score:.3f}" for score in scores), f"{tiled / stripped:.0%}"]


if __name__ == "__main__":
    header = ["Tile scale", "Coil", "mAP50, whole", "mAP50, in chunks", "Speed in chunks"]
    print_markdown(header, [row_for("yolov8n-640", scale) for scale in (1, 0.8)])
