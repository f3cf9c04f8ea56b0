"""Random outputs for every kind of head, and running a tail on them."""

import msgspec
import numpy as np
import onnx
import onnx_ir as ir

from edgesdk.bundle.manifest import Cost, Geometry, Manifest
from edgesdk.bundle.settings import Settings
from edgesdk.converters.graph.builder import Builder
from edgesdk.heads.anchor_based import AnchorBased
from edgesdk.heads.anchor_free import AnchorFree
from edgesdk.heads.grid import Level
from edgesdk.heads.oriented import Oriented
from edgesdk.heads.rules import Rules
from edgesdk.heads.segmenting import AnchorBasedMasks, AnchorFreeMasks, Prototypes
from edgesdk.heads.yolox import Yolox
from edgesdk.runtimes.onnxruntime import open_session

WIDTH, HEIGHT = 448, 320
_FREE = tuple(Level(stride, f"scores{stride}", f"boxes{stride}") for stride in (8, 16, 32))
_ANCHORED = (
    Level(8, "map8", "map8", ((10, 13), (16, 30), (33, 23))),
    Level(32, "map32", "map32", ((116, 90), (156, 198))),
)


def _with_extras(levels):
    return tuple(msgspec.structs.replace(level, extras=f"extras{level.stride}") for level in levels)


HEADS = {
    "distributions": AnchorFree(3, _FREE, bins=16),
    "distances": AnchorFree(1, _FREE),
    "yolox": Yolox(3, tuple(Level(at, f"boxes{at}", f"boxes{at}", classes=f"classes{at}") for at in (8, 16))),
    "oriented": Oriented(2, _with_extras(_FREE), bins=16),
    "masks": AnchorFreeMasks(2, _with_extras(_FREE), prototypes=Prototypes(5)),
    "anchors and masks": AnchorBasedMasks(2, _with_extras(_ANCHORED), prototypes=Prototypes(5)),
    "anchors": AnchorBased(3, _ANCHORED),
    "anchors, one class": AnchorBased(1, _ANCHORED),
}


def manifest_of(head, rules=None):
    return Manifest(
        family="generic",
        names=tuple(map(str, range(head.num_classes))),
        geometry=Geometry(WIDTH, HEIGHT, WIDTH),
        head=head,
        model_rules=rules or Rules(),
        settings=Settings.of(rules or Rules()),
        graphs=(),
        source_cost=Cost(0, 0),
        cost=Cost(0, 0),
    )


def random_outputs(head):
    random, shapes = np.random.default_rng(0), head.outputs((WIDTH, HEIGHT))
    return {name: random.normal(-5, 2.5, shape).astype(np.float32) for name, shape in shapes.items()}


def bare_head(outputs):
    """A model with no layers, whose inputs stand for the head."""
    return Builder("head").model(
        [ir.val(name, ir.DataType.FLOAT, values.shape) for name, values in outputs.items()], {}
    )


def run_model(model, inputs):
    onnx.checker.check_model(model, full_check=True)
    session = open_session(model, threads=1)
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, inputs), strict=True))
