"""A bundle and its conversion in words, for the terminal and the report."""

from collections.abc import Iterable, Iterator, Sequence

from edgesdk.bundle.findings import Accuracy, Findings, Gate, HalfPrecision, Rewrite, TradeOff, some_of
from edgesdk.bundle.manifest import DETECTOR, Cost, Geometry, Manifest, PixelFormat
from edgesdk.bundle.pruning_summary import pruning_details, pruning_rows
from edgesdk.bundle.settings import Settings
from edgesdk.heads.maps import MapHead

_LISTED_CLASSES = 10
_GAINS = {
    "SPD-Conv or Focus": "now runs as one convolution, with no slicing",
    "gnConv": "now runs without splitting and copying its maps",
    "EfficientViT attention": "now runs without padding and reordering, and is safe in FP16",
    "SimAM": "is now safe from overflow in FP16",
    "DRConv": "now runs as a matrix product, which TensorRT and OpenVINO can compile",
    "RepConv": "now runs as one convolution",
}


class ConversionReport(Findings, kw_only=True):
    manifest: Manifest
    int8_speedup: float | None = None
    """Of `predict` over FP32, on this machine. The bundle keeps no timing."""


def describe_cost(cost: Cost) -> str:
    return f"{cost.flops / 1e9:.2f} GFLOPs, {cost.parameters / 1e6:.2f} M parameters"


def describe_input(geometry: Geometry, pixels: PixelFormat) -> str:
    resize = {"letterbox": "centred letterbox", "top-left": "letterbox at the top left", "stretch": "stretched"}
    text = f"{resize[geometry.resize]}, antialiased" if geometry.antialias else resize[geometry.resize]
    text += f", {pixels.channels.upper()} in 0..{pixels.input_range:g}"
    if (pixels.mean, pixels.std) == (PixelFormat().mean, PixelFormat().std):
        return text
    mean, std = (" ".join(f"{value:g}" for value in values) for values in (pixels.mean, pixels.std))
    return f"{text}, mean {mean}, deviation {std}"


def describe_accuracy(accuracy: Accuracy) -> str:
    figures = f"mAP50 {accuracy.map50:.3f} and recall {accuracy.recall:.3f}"
    return f"{figures} in FP32, on {accuracy.boxes} labelled boxes in {accuracy.frames} frames"


def summary_rows(manifest: Manifest, int8_speedup: float | None = None) -> list[tuple[str, str]]:
    """What a user needs to know of a conversion, on one screen."""
    geometry, names, report = manifest.geometry, manifest.final_names, manifest.report
    depth = f", from {manifest.settings.bit_depth} bits" if manifest.settings.bit_depth else ""
    listed = some_of(names, _LISTED_CLASSES)
    rows = [
        ("Model", f"{manifest.family} family, which finds {manifest.head.finds}; {len(names)} classes: {listed}"),
        *_block_rows(report.rewrites),
        ("Input", f"{geometry.width}x{geometry.height}{depth}: {describe_input(geometry, manifest.pixels)}"),
    ]
    if checks := report.verification:
        box, score = max(check.box_error for check in checks), max(check.score_error for check in checks)
        what = "the map's" if isinstance(manifest.head, MapHead) else f"boxes within {box:.2g} px and"
        errors = f"{what} scores within {score:.2g} of the source model"
        yours = f" and {checks[0].frames} of yours" if checks[0].frames else ""
        when = "only before pruning: " if report.pruning else ""
        rows.append(("Verified", f"{when}{errors}, on a generated frame{yours}"))
    if report.pruning:
        rows += pruning_rows(report.pruning, manifest.names)
    if classifier := manifest.classifier:
        crops = f"crops of {classifier.size} px ({classifier.resize}, margin {classifier.margin:g})"
        rows.append(("Classifier", f"{crops}; probabilities within {report.classifier_error:.2g} of the source"))
    if accuracy := report.accuracy:
        rows.append(("Accuracy", describe_accuracy(accuracy)))
    rows += [("FP16", _describe_half(half)) for half in report.fp16 if half.graph == DETECTOR]
    rows += [*setting_rows(manifest, manifest.settings), *result_rows(manifest)]
    if int8_speedup:
        verdict = "" if int8_speedup >= 1.1 else ": no real gain, so prefer FP32 on a machine like this"
        rows.append(("INT8 speed", f"{int8_speedup:.2f} times that of FP32 here{verdict}"))
    return rows + [("Note", note) for note in report.notes]


def bundle_rows(manifest: Manifest, int8_speedup: float | None = None) -> list[tuple[str, str]]:
    """The summary, and then the details."""
    unguarded = "only for a blank frame. Run `edgesdk configure --data` to refuse dark, blurred and noisy frames too"
    rows, report = summary_rows(manifest, int8_speedup), manifest.report
    if len(manifest.final_names) > _LISTED_CLASSES:
        rows.append(("Classes", ", ".join(manifest.final_names)))
    rows += [
        ("Exposure check", "on" if manifest.exposure else unguarded),
        ("Head", manifest.head.describe()),
        ("Size", f"{describe_cost(manifest.cost)}; before conversion {describe_cost(manifest.source_cost)}"),
        ("Precisions", ", ".join(dict.fromkeys(graph.precision for graph in manifest.graphs))),
    ]
    if strides := ", ".join(map(str, sorted({level.stride for level in manifest.sparse}))):
        rows.append(("Sparse head", f"at strides {strides}, a CPU computes boxes only where a score passes"))
    rows += _rewrite_rows(report.rewrites)
    if report.pruning:
        rows += pruning_details(report.pruning)
    when = "only before pruning: " if report.pruning else ""
    for check in report.verification:
        errors = f"boxes within {check.box_error:.2g} px, scores within {check.score_error:.2g}"
        rows.append((f"On {check.backend}", f"{when}{errors}; {check.detections} detections compared"))
    for half in report.fp16:
        kept = "".join(f"; {count} in FP32 for {reason}" for reason, count in half.kept_in_fp32.items())
        rows.append(("FP16 check", f"the {half.graph} is within {half.error:.2%} of FP32{kept}"))
    return rows + [("INT8 gate", _describe_gate(gate)) for gate in report.int8]


def setting_rows(manifest: Manifest, settings: Settings) -> list[tuple[str, str]]:
    """What `configure` can change."""
    rules = settings.applied_to(manifest.model_rules)
    across = ", across classes" if rules.agnostic else ""
    nms = "none" if rules.nms == "none" else f"{rules.nms}, at IoU {rules.iou:g}{across}"
    return [
        ("Thresholds", describe_by_class(settings.conf, manifest.final_names)),
        ("NMS", f"{nms}; at most {rules.max_det} boxes"),
        *_station_rows(settings, manifest.final_names),
    ]


def describe_by_class(values: float | tuple[float, ...], names: Sequence[str]) -> str:
    if isinstance(values, tuple):
        return ", ".join(f"{name} {value:g}" for name, value in zip(names, values, strict=True))
    return f"{values:g}"


def trade_off_rows(trade_off: TradeOff) -> Iterator[tuple[str, str]]:
    for index, point in enumerate(sorted([trade_off.chosen, *trade_off.others], key=lambda each: each.thresholds)):
        low, high = min(point.thresholds), max(point.thresholds)
        conf = f"threshold {low:g}" if low == high else f"thresholds {low:g} to {high:g}"
        text = (
            f"{point.escapes} of {trade_off.bad} bad parts escape and {point.false_rejects} of {trade_off.good} good "
            f"parts are rejected at {conf}"
        )
        yield "" if index else "Trade-off", f"{text} (chosen)" if point is trade_off.chosen else text


def result_rows(manifest: Manifest) -> Iterator[tuple[str, str]]:
    """The targets, and what was measured at the stored settings."""
    if manifest.targets:
        yield "Targets", f"{manifest.targets.describe()}; only edgesdk eval on new frames can prove that"
    if (trade_off := manifest.report.trade_off) and trade_off.good:
        yield from trade_off_rows(trade_off)
    yield from (("INT8", _describe_drop(gate)) for gate in manifest.report.int8)


def _station_rows(settings: Settings, names: Sequence[str]) -> Iterator[tuple[str, str]]:
    if settings.tile:
        whole = ", and the whole frame" if settings.tile_whole else ""
        yield "Tiles", f"scale {settings.tile_scale:g}, overlap {settings.tile_overlap:g}{whole}"
    if settings.roi:
        yield "Region", "left {}, top {}, right {}, bottom {}".format(*settings.roi)
    if settings.pixel_size:
        yield "Pixel size", "{:g} x {:g} mm".format(*settings.pixel_size)
    if settings.min_size:
        yield "Least size", f"{describe_by_class(settings.min_size, names)} mm, of the longer side"
    for title, zones in (("Zone", settings.zone), ("Ignored zone", settings.ignore_zone)):
        for zone in zones:
            yield title, ", ".join(f"({x:g}, {y:g})" for x, y in zip(zone[::2], zone[1::2], strict=True))


def _describe_half(half: HalfPrecision) -> str:
    kept = sum(half.kept_in_fp32.values())
    safe = f"{kept} of {half.nodes} operations stay in FP32, where FP16 would be unsafe"
    return f"on a GPU, {safe if kept else 'all layers run in FP16'}"


def _describe_drop(gate: Gate) -> str:
    figures = (f"{name} {drop.before:.3f} to {drop.after:.3f}" for name, drop in gate.drops.items())
    text = f"within its budget for {gate.target}: {', '.join(figures)}"
    return f"{text}. This was simulated, so verify it on the device" if gate.simulated else text


def _block_rows(records: Iterable[Rewrite]) -> Iterator[tuple[str, str]]:
    blocks: dict[str, dict[str, bool]] = {}
    for record in records:
        if block := record.block:  # several steps of one block's rewrite have the same layer
            blocks.setdefault(block, {}).setdefault(record.layer, not record.declined)
    for block, layers in blocks.items():
        done, gain = sum(layers.values()), _GAINS.get(block, "was rewritten")
        which = "each" if done == len(layers) else f"each of {done}"
        yield (
            "Found",
            f"{len(layers)} x {block}: " + (f"{which} {gain}" if done else "left as they are; --details says why"),
        )


def _describe_gate(gate: Gate) -> str:
    figures = ", ".join(f"{name} drops by {drop.low:.3f} to {drop.high:.3f}" for name, drop in gate.drops.items())
    truth = "labels" if gate.margin is None else "float detections"
    mix = f"{gate.int8_share:.0%} of the FLOPs in INT8, {len(gate.float_layers)} layers stay in float"
    evidence = f"on {gate.boxes} {truth} in {gate.frames} frames"
    return f"{gate.target}: {figures} (95% confidence intervals, {evidence}); {mix}"


def _rewrite_rows(records: Iterable[Rewrite]) -> Iterator[tuple[str, str]]:
    """A row for each rule, and for each reason to decline. `--json` has every layer."""
    groups: dict[tuple[str, str | None], dict[str, None]] = {}
    for record in records:
        groups.setdefault((record.rule, record.declined), {})[record.layer] = None
    for (rule, reason), layers in groups.items():
        where = some_of(list(layers), 3)
        yield ("Declined", f"{rule}, in {where}: {reason}") if reason else ("Rewrote", f"{rule}, in {where}")
