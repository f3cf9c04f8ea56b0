"""The report's plots, as SVG in base 64."""

import base64
import contextlib
import io
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from edgesdk.evaluation.benchmark import Benchmark
from edgesdk.evaluation.curves import rank_by_class
from edgesdk.reports.comparison import Comparison
from edgesdk.reports.pictures import COLOURS
from edgesdk.reports.writing import LayerCost

MOST_CLASSES = 15
_WIDTH = 9.6
_STYLE: Any = {
    # Text stays text, for the browser's fonts to draw: names may be in any script, and hold dollar signs.
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "figure.constrained_layout.use": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


@contextlib.contextmanager
def plotting() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def _encoded(figure: Figure) -> str:
    figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return base64.b64encode(svg.getvalue()).decode()


def precision_recall(comparison: Comparison) -> str:
    rankings = {
        model: rank_by_class(results.every, comparison.labelled) for model, results in comparison.results.items()
    }
    boxes = np.array([ranking.boxes for ranking in next(iter(rankings.values()))])
    shown = sorted(index for index in np.argsort(-boxes, kind="stable")[:MOST_CLASSES] if boxes[index])
    rows = math.ceil(len(shown) / 3)
    figure = Figure((_WIDTH, 0.5 + 2.3 * rows))
    for position, class_id in enumerate(shown, 1):
        axes = figure.add_subplot(
            rows, 3, position, xlim=(0, 1.02), ylim=(0, 1.04), xlabel="recall", ylabel="precision"
        )
        axes.set_title(comparison.labelled.names[class_id])
        for (model, by_class), colour, width in zip(reversed(rankings.items()), COLOURS[::-1], (1.2, 3), strict=False):
            recall, precision = by_class[class_id].curve()
            working = np.flatnonzero(by_class[class_id].scores > comparison.thresholds[class_id])[-1:].tolist()
            axes.plot(
                recall,
                precision,
                "-o",
                color=colour,
                lw=width,
                ms=4 + width,
                markevery=working,
                label=model,
                zorder=5 - width,
            )
        if position == 1:
            figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return _encoded(figure)


def confusion_matrix(comparison: Comparison) -> str:
    counts = comparison.confusion()
    involved = (counts.sum(axis=0) + counts.sum(axis=1))[:-1]
    shown = sorted(index for index in np.argsort(-involved, kind="stable")[:MOST_CLASSES] if involved[index])
    names = [comparison.labelled.names[index] for index in shown]
    counts = counts[np.ix_([*shown, -1], [*shown, -1])]
    figure = Figure((_WIDTH, 2 + 0.34 * len(counts)))
    axes = figure.add_subplot(xlabel="found as", ylabel="labelled as" if comparison.has_labels else "reference")
    axes.pcolormesh(counts, cmap="Oranges", vmin=0, vmax=1.5 * counts.max(), edgecolors="white")
    axes.invert_yaxis()
    axes.set_xticks(np.arange(len(counts)) + 0.5, [*names, "(missed)"], rotation=30, ha="right")
    axes.set_yticks(np.arange(len(counts)) + 0.5, [*names, "(nothing)"])
    for row, column in np.argwhere(counts):
        axes.text(column + 0.5, row + 0.5, str(counts[row, column]), ha="center", va="center")
    return _encoded(figure)


def latency_histograms(benchmarks: Sequence[Benchmark]) -> str:
    figure = Figure((_WIDTH, 2.6))
    axes = figure.add_subplot(xlabel="milliseconds from frame to boxes", ylabel="frames")
    bins = np.linspace(0, 1.03 * max(max(result.total_ms) for result in benchmarks), 90).tolist()
    for result, colour in zip(benchmarks, (*COLOURS[::-1], "#777777"), strict=False):
        axes.hist(result.total_ms, bins, color=colour, alpha=0.75, label=result.precision.upper())
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(frameon=False)
    return _encoded(figure)


def layer_costs(layers: Sequence[LayerCost]) -> str:
    figure = Figure((_WIDTH, 0.9 + 0.19 * len(layers)))
    columns = {"MFLOPs": [layer.flops / 1e6 for layer in layers], "milliseconds": [layer.ms for layer in layers]}
    columns = {unit: values for unit, values in columns.items() if any(values)}  # some back ends give no times
    panels = figure.subplots(1, len(columns), sharey=True, squeeze=False)[0]
    for axes, (unit, values), colour in zip(panels, columns.items(), COLOURS, strict=False):
        axes.barh([layer.name for layer in layers], values, color=colour)
        axes.set(xlabel=unit, ylim=(len(layers) - 0.4, -0.6))
    return _encoded(figure)
