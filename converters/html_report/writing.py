"""Filling in the page."""

import datetime
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jinja2
import msgspec

from edgesdk.bundle import Bundle
from edgesdk.bundle.summary import bundle_rows
from edgesdk.converters.html_report.comparison import Comparison
from edgesdk.converters.html_report.layers import profile_layers
from edgesdk.evaluation.benchmark import Benchmark
from edgesdk.evaluation.doctor import describe_machine
from edgesdk.runtimes import open_runtime
from edgesdk.system.files import write_atomically


class Verdict(NamedTuple):
    outcome: Literal["passed", "failed", "measured"]
    text: str


def write_page(
    path: Path,
    title: str,
    verdict: Verdict,
    bundle: Bundle | None = None,
    comparison: Comparison | None = None,
    benchmarks: Sequence[Benchmark] = (),
) -> None:
    from edgesdk.converters.html_report import (
        figures,  # matplotlib is slow to import, and most conversions want no page
    )

    parts: dict[str, Any] = {"comparison": None, "plots": {}, "rows": [], "findings": {}}
    with figures.plotting():
        if comparison is not None and comparison.labelled.has_boxes:
            parts["comparison"] = comparison
            parts["plots"] |= {
                "curves": figures.precision_recall(comparison),
                "confusion": figures.confusion_matrix(comparison),
            }
        if benchmarks:
            parts["plots"]["latency"] = figures.latency_histograms(benchmarks)
        if bundle is not None:
            parts |= {"rows": bundle_rows(bundle.manifest, bundle.manifest.report), "findings": bundle.manifest.report}
        if bundle is not None and benchmarks:
            parts["running"] = running = benchmarks[0]
            layers = profile_layers(bundle, running.precision, open_runtime(running.backend, running.device))
            parts["plots"]["layers"] = figures.layer_costs(layers)
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    page = templates.get_template("page.html").render(
        **parts,
        title=title,
        verdict=verdict,
        manifest=bundle and bundle.manifest,
        benchmarks=msgspec.to_builtins(benchmarks),
        machine=describe_machine(),
        colours=figures.COLOURS,
        most_classes=figures.MOST_CLASSES,
        today=datetime.date.today(),
    )
    write_atomically(path, page.encode(errors="replace"))
