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

from edgesdk.bundle.sign_off import Targets
from edgesdk.evaluation.benchmark import Benchmark
from edgesdk.evaluation.curves import rank_by_class
from edgesdk.evaluation.parts import shifted, working_points
from edgesdk.reports.comparison import Comparison
from edgesdk.reports.writing import LayerCost

MOST_CLASSES = 15
_WIDTH = 9.6
COLOURS = ("#4f9ef8", "#f2711c")
"""For the reference, and for the model to be signed off."""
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


def escapes_against_false_rejects(comparison: Comparison, targets: Targets) -> str:
    score, samples = comparison.parts.score, comparison.labelled.samples
    points = working_points(comparison.last.every, samples, shifted(comparison.thresholds))
    rejects, escapes = np.array([(each.false_rejects / score.good, each.escapes / score.bad) for each in points]).T
    own = 100 * score.good_rejected / score.good, 100 * score.bad_let_through / score.bad
    figure = Figure((0.75 * _WIDTH, 2.7))
    axes = figure.add_subplot(xlabel="false rejects, % of good parts", ylabel="escapes, % of bad parts")
    axes.plot(100 * rejects, 100 * escapes, color=COLOURS[0], label="other thresholds", clip_on=False)
    axes.plot(*own, "o", color=COLOURS[1], ms=9, label="working point", clip_on=False, zorder=5)
    if targets.max_escapes is not None or targets.max_false_rejects is not None:
        right, top = (100 * (1 if each is None else each) for each in (targets.max_false_rejects, targets.max_escapes))
        axes.fill_between([0, right], top, color="#1a7f37", alpha=0.15, lw=0, label="within the targets")
    for set_scale, set_ticks in ((axes.set_xscale, axes.set_xticks), (axes.set_yscale, axes.set_yticks)):
        set_scale("function", functions=(lambda share: np.sqrt(np.abs(share)), np.square))  # small shares matter most
        set_ticks([0, 1, 5, 10, 25, 50, 100])
    axes.set(xlim=(0, 100), ylim=(0, 100))
    axes.spines[["left", "bottom"]].set_position(("outward", 7))
    figure.legend(loc="outside right upper", frameon=False)
    return _encoded(figure)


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
            working = np.flatnonzero(by_class[class_id].scores > comparison.threshold_of(class_id))[-1:].tolist()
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
