"""What pruning did and what was measured, in words."""

from collections.abc import Iterator, Sequence

from edgesdk.bundle.findings import CLASS_BOXES, Drop, Pruning, some_of


def pruning_rows(pruning: Pruning, names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """`names` are the detector's classes."""
    before, after = pruning.cpu_flops
    work = f"{before / after:.1f} times fewer multiply-adds on a CPU ({before / 2e6:.0f} M to {after / 2e6:.0f} M)"
    yield "Pruned", f"the answers are no longer the source model's; {work}"
    when = "" if pruning.is_current else "at earlier settings, so check it again with edgesdk eval: "
    for gate in pruning.gates:
        plain = gate.plain
        figures = ", ".join(f"{name} {_change(drop)}" for name, drop in plain.drops.items())
        truth = "labels" if plain.margin is None else "boxes of the source model"
        evidence = f"on {plain.boxes} {truth} in {plain.frames} frames that it did not learn from"
        place = f"for {plain.target}{', simulated' if plain.simulated else ''}: " if plain.target else ""
        yield (
            f"Pruned {gate.precision.upper()}",
            f"{when}{place}{figures}, within {plain.max_drop:g} of the source, {evidence}",
        )
    for gate in pruning.gates[:1]:
        judged = {one.name for one in gate.plain.classes if one.boxes >= CLASS_BOXES}
        unjudged = [figure.name for figure in gate.figures if figure.limit is None]
        unjudged += [f"the class {name}" for name in names if name not in judged]
        if unjudged:
            yield "Not judged", f"{some_of(unjudged)}: each has under {CLASS_BOXES} boxes, and may have become worse"


def pruning_details(pruning: Pruning) -> Iterator[tuple[str, str]]:
    before, after = pruning.flops
    frames = f"learnt from {pruning.learning_frames} frames and chosen on {pruning.choosing_frames}"
    effort = f"distilled for {pruning.distilled_seconds} s; attempt {pruning.attempts} at the gate"
    yield "Pruning", f"{before / 2e6:.0f} M to {after / 2e6:.0f} M multiply-adds in all; {frames}; {effort}"
    for gate in [gate for gate in pruning.gates if not gate.plain.simulated][-1:]:
        lines = [
            f"{name} drops by {drop.low:.3f} to {drop.high:.3f} (95% confidence interval)"
            for name, drop in gate.plain.drops.items()
        ]
        lines += [f"{one.name}: AP50 {_change(one.map50)}, recall {_change(one.recall)}" for one in gate.plain.classes]
        lines += [f"{figure.name}: {_change(figure.drop)}" for figure in gate.figures if figure.boxes]
        for index, line in enumerate(lines):
            yield "" if index else f"Pruning gate, {gate.precision.upper()}", line


def _change(drop: Drop) -> str:
    return f"{drop.before:.3f} to {drop.after:.3f}"
