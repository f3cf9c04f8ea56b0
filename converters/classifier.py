"""Adding a classifier to a bundle, as its second stage."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from edgesdk.bundle import Bundle
from edgesdk.bundle.manifest import Classifier, PixelFormat
from edgesdk.converters.graph.models import set_outputs
from edgesdk.converters.graph.nodes import dims, maker, operands
from edgesdk.converters.importers.names import GivenNames, choose_names
from edgesdk.converters.importers.source import Facts, SourceModel
from edgesdk.converters.inputs.pixels import source_tensor
from edgesdk.converters.verify.blame import explain
from edgesdk.converters.verify.compare import on_each_cpu_backend, verification_frames
from edgesdk.detector import Detector
from edgesdk.errors import ConversionError, OptionError, VerificationError
from edgesdk.evaluation.agreement import SCORE_TOLERANCE
from edgesdk.images.frame import Frame
from edgesdk.inference.second_stage import LOGITS, SecondStage, softmax, write_crop
from edgesdk.options import checked
from edgesdk.runtimes import open_runtime
from edgesdk.system.arrays import Floats
from edgesdk.system.stopwatch import Stopwatch

BATCHES = (1, 4)
_VERIFIED_CROPS = 5  # one of each batch size


def crop_rules(facts: Facts, given: Mapping[str, Any]) -> dict[str, Any]:
    """What the caller gave, over what the classifier records. Both use the field names of `Classifier`."""
    recorded = facts.crop_rules | ({"size": facts.fixed_size[0]} if facts.fixed_size else {})
    rules = recorded | {name: value for name, value in given.items() if value is not None}
    if missing := [f"--crop-{name} (crop_{name}=)" for name in given if name not in rules]:
        raise OptionError(f"This classifier does not record how its crops are made. Pass {', '.join(missing)}.")
    rules = {name: checked(f"crop_{name}", value, Classifier.__annotations__[name]) for name, value in rules.items()}
    if facts.fixed_size not in (None, (rules["size"], rules["size"])):
        raise OptionError(f"The classifier's ONNX file is fixed to {facts.fixed_size}, not to a square of crop_size.")
    return rules


def describe_classifier(facts: Facts, rules: Mapping[str, Any], names: GivenNames, model: ir.Model) -> Classifier:
    classes = dims(model.graph.outputs[0])[1]
    batches = (1,) if facts.fixed_batch else BATCHES
    return Classifier(names=choose_names(names, facts.names, classes, "classifier_names"), batches=batches, **rules)


def ends_in_softmax(model: ir.Model) -> bool:
    return maker(model.graph.outputs[0], "Softmax") is not None


def cut_at_logits(model: ir.Model) -> ir.Model:
    result = model.clone()
    output = result.graph.outputs[0]
    if len(dims(output)) != 2:
        raise ConversionError(f"The classifier's output has shape {dims(output)}, not a row of scores for a crop.")
    last = maker(output, "Softmax")
    return set_outputs(result, {LOGITS: operands(last)[0] if last else output})


def verify_classifier(
    bundle: Bundle,
    rules: Classifier,
    source: SourceModel,
    gives_probabilities: bool,
    files: Sequence[Path],
    notes: list[str],
) -> float:
    """The largest difference in a probability, on the frames' own boxes and on some others. Raises past tolerance."""
    worst, form = 0.0, PixelFormat(mean=rules.mean, std=rules.std)
    with contextlib.ExitStack() as stack:
        detector = stack.enter_context(Detector(bundle.bare(), device="CPU", precision="fp32", check_exposure=False))
        stages = dict(
            on_each_cpu_backend(lambda name: SecondStage(open_runtime(name), bundle, rules, "fp32", stack), notes)
        )
        for label, frame in verification_frames(files, bundle.manifest):
            boxes, crops = _boxes_and_crops(detector, frame, rules)
            rows = [source.run(source_tensor(crop[None], source.facts.channels, form))[0] for crop in crops]
            expected = np.vstack(rows) if gives_probabilities else softmax(np.vstack(rows))
            for backend, stage in stages.items():
                errors = np.abs(stage.probabilities(frame, boxes, Stopwatch()) - expected).max(axis=1)
                error = float(errors.max())
                if not error <= SCORE_TOLERANCE:
                    crop = crops[errors.argmax()][None]
                    cause = explain(bundle, rules.graph_name(1), source, backend, crop, form)
                    raise VerificationError(
                        f"On {backend}, for crops of {label}, the classifier's probabilities differ from its "
                        f"source's by {error:.4g} (limit {SCORE_TOLERANCE:g}). {cause}"
                    )
                worst = max(worst, error)
    return worst


def sample_crops(bundle: Bundle, files: Sequence[Path]) -> list[NDArray[np.uint8]]:
    """For each frame, some crops as the bundle's classifier would see them."""
    rules = bundle.manifest.classifier
    assert rules is not None
    with Detector(bundle, device="CPU", precision="fp32") as detector:
        return [_boxes_and_crops(detector, detector.read(file), rules)[1] for file in files]


def _boxes_and_crops(detector: Detector, frame: Frame, rules: Classifier) -> tuple[Floats, NDArray[np.uint8]]:
    shares = np.linspace(0, 0.6, _VERIFIED_CROPS)[:, None] + [0, 0, 0.4, 0.3]
    others = (shares * np.tile(frame.size, 2)).astype(np.float32)
    boxes = np.vstack([detector.predict(frame).xyxy, others])[:_VERIFIED_CROPS]
    crops = np.empty((len(boxes), 3, rules.size, rules.size), np.uint8)
    for box, crop in zip(boxes, crops, strict=True):
        write_crop(frame, box, rules, crop)
    return boxes, crops
