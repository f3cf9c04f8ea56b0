"""Comparing a bundle, run as a user would run it, with the model that it came from."""

import functools
import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from edgesdk.bundle import Bundle
from edgesdk.bundle.findings import Verification
from edgesdk.bundle.manifest import DETECTOR, Manifest
from edgesdk.bundle.probe import probe_pixels
from edgesdk.converters.heads.source_output import OutputReader
from edgesdk.converters.importers.source import SourceModel
from edgesdk.converters.inputs.pixels import frame_pixels, letterboxed, source_tensor
from edgesdk.converters.packing import read_graph
from edgesdk.converters.verify.blame import explain
from edgesdk.datasets import Sample
from edgesdk.detections import Detections, moved
from edgesdk.detector import Detector
from edgesdk.errors import BackendError, FrameError, SelfCheckError, VerificationError
from edgesdk.evaluation.agreement import BOX_TOLERANCE, SCORE_TOLERANCE, Deviation, decode_cells, differing
from edgesdk.evaluation.faint_regions import with_faint_regions
from edgesdk.evaluation.matching import without_faint_masks
from edgesdk.evaluation.scores import MAP_CONF, Results
from edgesdk.heads.maps import MapHead
from edgesdk.heads.rules import override_rules
from edgesdk.images.frame import Frame, as_frame
from edgesdk.inference.counting import counted
from edgesdk.inference.regions import needs_whole_frame, regions_of
from edgesdk.inference.views import size_of
from edgesdk.runtimes import Loaded, installed_cpu_backends
from edgesdk.system.progress import logged_progress

logger = logging.getLogger(__name__)

_TIE_RETRIES = 3


def on_each_cpu_backend(load: Callable[[str], Loaded], notes: list[str]) -> Iterator[tuple[str, Loaded]]:
    """The native back end counts only where a device would use it too: if it loads the model."""
    for backend in installed_cpu_backends():
        yield backend, load(backend)
    try:
        yield "native", load("native")
    except SelfCheckError as error:
        notes.append(f"The native back end computes this model wrongly, so CPUs will run it on OpenVINO. {error}")
        logger.warning("%s", notes[-1])
    except BackendError as error:
        notes.append(f"The native back end was not verified. {error}")


def verify_bundle(
    bundle: Bundle, source: SourceModel, reader: OutputReader, files: Sequence[Path], notes: list[str]
) -> list[Verification]:
    """Compare every cell and then the detections, on each CPU back end. Raises where they diverge."""
    logger.info("Verifying against the source model.")
    # An NMS-free source gives no more than its own number of boxes to compare with.
    most = min(bundle.manifest.rules.max_det, reader.best_rows or sys.maxsize)
    frames = verification_frames(files, bundle.manifest)
    bundle = bundle.bare().with_settings(max_det=most)
    with ExitStack() as stack:
        opened = on_each_cpu_backend(
            lambda name: Detector(bundle, backend=name, precision="fp32", check_exposure=False), notes
        )
        detectors = [stack.enter_context(detector) for _, detector in opened]
        runs = []
        for label, frame in frames:
            try:
                runs.append(_compare(detectors, source, reader, frame, label, _TIE_RETRIES))
            except FrameError as error:
                raise FrameError(f"{label}: {error}") from None
    verifications = []
    for detector, results in zip(detectors, zip(*runs, strict=True), strict=True):
        deviations, counts = zip(*results, strict=True)
        box, score = max(off.box for off in deviations), max(off.score for off in deviations)
        if isinstance(bundle.manifest.head, MapHead):  # scores that are clipped to 0 or 1 show no error
            score = max(score, *(off.extras for off in deviations))
        verifications.append(Verification(detector.backend, len(files), sum(counts), box, score))
    return verifications


def _compare(
    detectors: Sequence[Detector], source: SourceModel, reader: OutputReader, frame: Frame, label: str, retries: int
) -> list[tuple[Deviation, int]]:
    """For each detector, how far it is from the source and how many boxes it finds."""
    bundle = detectors[0].bundle
    manifest = bundle.manifest
    geometry, head, rules = manifest.geometry, manifest.head, manifest.rules
    pixels, placement = letterboxed(frame, geometry)
    decoded = source.run(source_tensor(pixels, source.facts.channels, manifest.pixels))
    expected = reader.detections(decoded, placement, manifest, rules)
    results = []
    for detector in detectors:
        where = f"On {detector.backend}, for {label},"
        off = reader.deviation(decoded, decode_cells(detector.raw_outputs(frame), head, rules), rules)
        if fault := off.describe_excess(head, geometry.size):
            if retries and _makes_hard_choices(bundle):
                # A near tie between DRConv's regions does not survive noise of one grey value. A real fault does.
                noise = np.random.default_rng(retries).integers(0, 2, pixels.shape[2:], np.uint8)
                nudged = as_frame((pixels[0] ^ noise).transpose(1, 2, 0), "rgb")
                return _compare(detectors, source, reader, nudged, label, retries - 1)
            cause = explain(bundle, DETECTOR, source, detector.backend, pixels, manifest.pixels)
            raise VerificationError(f"{where} the bundle differs from the source model: {fault}. {cause}")
        found = detector.predict(frame)
        _check_detections(expected, found, manifest, placement.scale, where)
        results.append((off, len(found)))
    return results


def _makes_hard_choices(bundle: Bundle) -> bool:
    nodes = read_graph(bundle, bundle.graph(DETECTOR, "fp32", backend="")).graph
    return any(node.op_type in ("ArgMax", "ArgMin", "TopK") for node in nodes)


def verification_frames(files: Sequence[Path], manifest: Manifest) -> Iterator[tuple[str, Frame]]:
    """Of a frame that is tiled, or has a region, only what the network gets in one pass."""
    geometry, settings = manifest.geometry, manifest.settings
    generated = probe_pixels((3, geometry.height, geometry.width)).transpose(1, 2, 0)
    yield "the generated frame", as_frame(generated, "rgb")
    for file in files:
        if settings.tile or settings.roi or geometry.imgsz != max(geometry.size):
            yield file.name, as_frame(frame_pixels(file, manifest)[0].transpose(1, 2, 0), "rgb")
        else:
            yield file.name, as_frame(file, bit_depth=manifest.settings.bit_depth)


def _check_detections(expected: Detections, found: Detections, manifest: Manifest, scale: float, where: str) -> None:
    if expected.score is not None and found.score is not None:
        # The cells agree, and where one ties with the threshold, a region's edge may move or two regions may join.
        if abs(expected.score - found.score) > SCORE_TOLERANCE:
            raise VerificationError(f"{where} the source model scores {expected.score}, and the bundle {found.score}.")
        return
    lost, invented = differing(
        expected, found, manifest.rules, box_tolerance=BOX_TOLERANCE / scale, score_tolerance=SCORE_TOLERANCE
    )
    if len(lost) or len(invented):
        raise VerificationError(f"{where} only the source model finds {lost}\nand only the bundle finds {invented}")


def source_results(
    trained: SourceModel, reader: OutputReader, manifest: Manifest, images: Sequence[Path | Sample]
) -> Results:
    geometry, rules, settings = manifest.geometry, manifest.rules, manifest.settings
    lowered = override_rules(rules, conf=min(MAP_CONF, rules.conf))
    count = functools.partial(counted, settings=settings)
    results, step = Results([], []), logged_progress("Running the source model for the report", len(images))
    for image in images:
        file, sample = (image.image, image) if isinstance(image, Sample) else (image, None)
        frame = as_frame(file, bit_depth=manifest.settings.bit_depth)
        window = settings.roi or (0, 0, *frame.size)
        seen = None if needs_whole_frame(manifest, frame.size, size_of(window)) else settings.roi
        pixels, placement = letterboxed(frame, geometry, seen)
        outputs = trained.run(source_tensor(pixels, trained.facts.channels, manifest.pixels))
        found = (reader.detections(outputs, placement, manifest, each) for each in (rules, lowered))
        in_frame = (moved(each, *(seen or (0, 0))[:2], frame.size) for each in found)
        if isinstance(manifest.head, MapHead):
            heat = next(in_frame).heat[0].within(window)
            working = count(regions_of(heat, frame.size, manifest.names, manifest.thresholds, rules.max_det))
            every = with_faint_regions(working, manifest.names, manifest.thresholds, count)
        else:
            working, every = map(count, in_frame)
        results.every.append(without_faint_masks(every, sample, rules.conf))
        results.working.append(working)
        step()
    return results
