"""A model whose training resized frames without rounding them.

Rounding the resized frame to 8 bits, as the device's resize does, moves an anomaly score by up to 0.02. So the
bundle takes the camera's own pixels, and resizes them in its graph.
"""

import onnx_ir as ir

from edgesdk.converters.graph.builder import Builder
from edgesdk.converters.graph.models import tidy
from edgesdk.converters.graph.resampling import add_resize, resized
from edgesdk.converters.importers.source import SourceModel
from edgesdk.system.arrays import Floats


class Resizing(SourceModel):
    def __init__(self, fixed: SourceModel) -> None:
        assert fixed.facts.fixed_size is not None
        self._fixed, self.facts = fixed, fixed.facts
        self._size, self._antialias = fixed.facts.fixed_size, fixed.facts.inputs["antialias"]

    def export(self, width: int, height: int, batch: int = 1) -> ir.Model:
        model, new = self._fixed.export(*self._size), Builder("resize/")
        self.substitutions, graph = self._fixed.substitutions, model.graph
        if (width, height) == self._size:
            return model
        frame = ir.val("resize/frame", ir.DataType.FLOAT, (1, 3, height, width))
        graph.inputs[0].replace_all_uses_with(add_resize(new, frame, self._size, self._antialias))
        graph.inputs[0] = frame
        graph.insert_before(graph[0], new.nodes)
        return tidy(model)

    def run(self, tensor: Floats) -> list[Floats]:
        return self._fixed.run(resized(tensor, self._size, self._antialias))

    def close(self) -> None:
        self._fixed.close()
