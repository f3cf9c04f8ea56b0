"""Filling in the page."""

import datetime
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jinja2
import msgspec

from edgesdk.bundle import Bundle
from edgesdk.bundle.summary import bundle_rows
from edgesdk.evaluation.benchmark import Benchmark
from edgesdk.evaluation.doctor import describe_machine
from edgesdk.reports.comparison import Comparison
from edgesdk.reports.pictures import COLOURS
from edgesdk.system.files import write_atomically


class Verdict(NamedTuple):
    outcome: Literal["passed", "failed", "measured"]
    text: str


class LayerCost(NamedTuple):
    name: str
    flops: int
    ms: float


def write_page(
    path: Path,
    title: str,
    verdict: Verdict,
    bundle: Bundle | None = None,
    comparison: Comparison | None = None,
    benchmarks: Sequence[Benchmark] = (),
    identity: Sequence[tuple[str, str]] = (),
    layers: Sequence[LayerCost] = (),
) -> None:
    """`identity` says which model and which set the page is about."""
    # matplotlib is slow to import, and most conversions want no page.
    from edgesdk.reports import figures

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
            parts |= {"rows": bundle_rows(bundle.manifest), "findings": bundle.manifest.report}
        if layers:
            parts["running"] = benchmarks[0]
            parts["plots"]["layers"] = figures.layer_costs(layers)
    parts |= {"manifest": bundle and bundle.manifest, "benchmarks": msgspec.to_builtins(benchmarks)}
    render(path, "page.html", title, verdict, identity=identity, most_classes=figures.MOST_CLASSES, **parts)


def render(path: Path, template: str, title: str, verdict: Verdict, **parts: Any) -> None:
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    page = templates.get_template(template).render(
        **parts, title=title, verdict=verdict, machine=describe_machine(), colours=COLOURS, today=datetime.date.today()
    )
    write_atomically(path, page.encode(errors="replace"))
