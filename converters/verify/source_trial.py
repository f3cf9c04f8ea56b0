"""Running the exported source model on labelled frames, before there is a bundle."""

import functools
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from edgesdk.bundle.manifest import Geometry, Manifest, PixelFormat
from edgesdk.bundle.probe import probe_pixels
from edgesdk.converters.graph.nodes import dims
from edgesdk.converters.graph.running import Reference
from edgesdk.converters.heads.source_output import DecodedLayout
from edgesdk.converters.inputs.pixels import letterboxed, source_tensor
from edgesdk.converters.inputs.samples import spread
from edgesdk.converters.verify.naming import Evidence, gather_evidence
from edgesdk.datasets import LabelledSet
from edgesdk.detections import Detections, moved
from edgesdk.heads.rules import Rules, override_rules
from edgesdk.images.frame import as_frame
from edgesdk.system.arrays import Array, Floats

Input = tuple[Geometry, PixelFormat]
_EVIDENCE_FRAMES = 128


def some_frames(labelled: LabelledSet, count: int) -> LabelledSet:
    """Of those that have labels."""
    return LabelledSet(labelled.names, spread([sample for sample in labelled.samples if sample.labels], count))


@dataclass
class SourceTrial:
    whole: ir.Model
    layout: DecodedLayout
    manifest: Manifest

    def results(self, labelled: LabelledSet, given: Input, rules: Rules) -> list[Detections]:
        results, settings = [], self.manifest.settings
        for sample in labelled.samples:
            frame = as_frame(sample.image, bit_depth=settings.bit_depth)
            pixels, placement = letterboxed(frame, given[0], settings.roi)
            with np.errstate(all="ignore"):
                found = self.layout.detections(self._run(pixels, given[1]), placement, self.manifest, rules)
            results.append(moved(found, *(settings.roi or (0, 0))[:2], frame.size))
        return results

    def evidence(self, labelled: LabelledSet) -> Evidence:
        manifest, some = self.manifest, some_frames(labelled, _EVIDENCE_FRAMES)
        # A background must not crowd the classes out.
        rules = override_rules(manifest.rules, max_det=sum(manifest.head.cell_counts(manifest.geometry.size)))
        results = self.results(some, (manifest.geometry, manifest.pixels), rules)
        return gather_evidence(results, some, manifest.head.num_classes)

    def probe_outputs(self) -> list[Floats]:
        geometry = self.manifest.geometry
        return self._run(probe_pixels((1, 3, geometry.height, geometry.width)), self.manifest.pixels)

    def probe_scores(self) -> Floats | None:
        """Of every box and column, on the generated frame. None for a model that gives only its best."""
        if self.layout.kind == "best":
            return None
        return self.layout.every_cell(self.probe_outputs(), self.manifest.rules).scores

    def _run(self, pixels: Array, form: PixelFormat) -> list[Floats]:
        tensor = source_tensor(pixels, dims(self.whole.graph.inputs[0])[1], form)
        return [np.nan_to_num(each) for each in self._session(tensor).values()]

    @functools.cached_property
    def _session(self) -> Reference:
        return Reference(self.whole, optimize=True)
