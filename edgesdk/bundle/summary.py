"""A bundle and its conversion in words, for the terminal and the report."""

from collections.abc import Iterable, Iterator
from typing import Any

from edgesdk.bundle.manifest import Cost, Geometry, Manifest, PixelFormat, Station


def describe_cost(cost: Cost) -> str:
    return f"{cost.flops / 1e9:.2f} GFLOPs, {cost.parameters / 1e6:.2f} M parameters"


def describe_input(geometry: Geometry, pixels: PixelFormat) -> str:
    resize = {"letterbox": "centred letterbox", "top-left": "letterbox at the top left", "stretch": "stretched"}
    text = resize[geometry.resize] + ", antialiased" * geometry.antialias
    text += f", {pixels.channels.upper()} in 0..{pixels.input_range:g}"
    if (pixels.mean, pixels.std) == (PixelFormat().mean, PixelFormat().std):
        return text
    mean, std = (" ".join(f"{value:g}" for value in values) for values in (pixels.mean, pixels.std))
    return f"{text}, mean {mean}, deviation {std}"


def describe_accuracy(accuracy: dict[str, Any]) -> str:
    return "mAP50 {map50:.3f} and recall {recall:.3f} in FP32, on {boxes} labelled boxes in {frames} frames".format(
        **accuracy
    )


def bundle_rows(manifest: Manifest, report: dict[str, Any]) -> list[tuple[str, str]]:
    """A bundle's model, and what its conversion found."""
    geometry, head, classifier = manifest.geometry, manifest.head, manifest.classifier
    names = manifest.final_names
    depth = f", from {geometry.bit_depth} bits" if geometry.bit_depth else ""
    rows = [
        ("Family", manifest.family),
        ("Classes", f"{len(names)}: {', '.join(names)}"),
        ("Input", f"{geometry.width}x{geometry.height}{depth}: {describe_input(geometry, manifest.pixels)}"),
        ("Head", head.describe()),
        ("Source", describe_cost(manifest.source_cost)),
        ("Converted", describe_cost(manifest.cost)),
        ("Precisions", ", ".join(dict.fromkeys(graph.precision for graph in manifest.graphs))),
    ]
    unguarded = "off, so a black or white frame reads as a clean part. Convert with --data to turn it on"
    rows.append(("Exposure check", "on" if manifest.exposure else unguarded))
    if manifest.sparse:
        strides = sorted({level.stride for level in manifest.sparse})
        rows.append(("Sparse head", f"on CPUs, at strides {', '.join(map(str, strides))}"))
    if classifier:
        crops = f"crops of {classifier.size} px ({classifier.resize}, margin {classifier.margin:g})"
        rows.append(("Classifier", f"{crops}; probabilities within {report['classifier_error']:.2g} of the source"))
    rows += _rewrite_rows(report.get("rewrites", []))
    for check in report.get("verification", []):
        errors = f"boxes within {check['box_error']:.2g} px and scores within {check['score_error']:.2g} of the source"
        frames = f"a generated frame and {check['frames']} of yours ({check['detections']} detections)"
        rows.append(("Verified", f"on {check['backend']}: {errors}, on {frames}"))
    if accuracy := report.get("accuracy"):
        rows.append(("Accuracy", describe_accuracy(accuracy)))
    for half in report.get("fp16", []):
        kept = ", ".join(f"{count} for {reason}" for reason, count in half["kept_in_fp32"].items()) or "none"
        rows.append(
            ("FP16", f"{half['graph']} within {half['error']:.2%} of FP32; of {half['nodes']} nodes, in FP32: {kept}")
        )
    rows += setting_rows(manifest, report)
    if speedup := report.get("int8_speedup"):
        verdict = "" if speedup >= 1.1 else ": no real gain, so prefer FP32 on a machine like this"
        rows.append(("INT8 speed", f"{speedup:.2f} times FP32 here{verdict}"))
    return rows + [("Note", note) for note in report.get("notes", [])]


def setting_rows(manifest: Manifest, report: dict[str, Any]) -> list[tuple[str, str]]:
    """What `configure` can change."""
    rules = manifest.rules
    nms = "none" if rules.nms == "none" else f"{rules.nms}, at IoU {rules.iou:g}{', across classes' * rules.agnostic}"
    return [
        ("Thresholds", describe_thresholds(manifest)),
        ("NMS", f"{nms}; at most {rules.max_det} boxes"),
        *_station_rows(manifest.station),
        *(("INT8", _describe_gate(gate)) for gate in report.get("int8", [])),
    ]


def describe_thresholds(manifest: Manifest) -> str:
    station, pairs = manifest.station, zip(manifest.final_names, manifest.thresholds.tolist(), strict=True)
    text = ", ".join(f"{name} {conf:g}" for name, conf in pairs) if station.thresholds else f"{manifest.rules.conf:g}"
    return f"{text}; chosen for a recall of {station.recall_target:g}" if station.recall_target else text


def _station_rows(station: Station) -> Iterator[tuple[str, str]]:
    if tiling := station.tiling:
        yield "Tiles", f"scale {tiling.scale:g}, overlap {tiling.overlap:g}{', and the whole frame' * tiling.whole}"
    if station.roi:
        yield "Region", "left {}, top {}, right {}, bottom {}".format(*station.roi)
    if station.pixel_size:
        yield "Pixel size", "{:g} x {:g} mm".format(*station.pixel_size)


def _describe_gate(gate: dict[str, Any]) -> str:
    figures = ", ".join(
        "{} {before:.3f} to {after:.3f} (fall {low:.3f} to {high:.3f}, 95%)".format(name, **gate[name.lower()])
        for name in ("mAP50", "recall")
    )
    truth = "labels" if gate["margin"] is None else "float detections"
    mix = f"{gate['int8_share']:.0%} of the FLOPs in INT8, {len(gate['float_layers'])} layers returned to float"
    simulated = " Simulated here: run `edgesdk verify` on the device." * gate["simulated"]
    return f"{gate['target']}: {figures}, on {gate['boxes']} {truth} in {gate['frames']} frames; {mix}.{simulated}"


def _rewrite_rows(records: Iterable[dict[str, Any]]) -> Iterator[tuple[str, str]]:
    """A row for each rule, and for each reason to decline. `--json` has every layer."""
    groups: dict[tuple[str, str | None], dict[str, None]] = {}
    for record in records:
        groups.setdefault((record["rule"], record["declined"]), {})[record["layer"]] = None
    for (rule, reason), layers in groups.items():
        where = ", ".join(list(layers)[:3]) + f" and {len(layers) - 3} more" * (len(layers) > 3)
        yield ("Declined", f"{rule}, in {where}: {reason}") if reason else ("Rewrote", f"{rule}, in {where}")
