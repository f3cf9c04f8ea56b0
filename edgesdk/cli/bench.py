from pathlib import Path
from typing import Any

import click
import msgspec

from edgesdk.bundle.summary import describe_cost
from edgesdk.cli.inputs import image_files
from edgesdk.cli.options import PATH, bundle_argument, detector_options, json_option, report_option
from edgesdk.cli.output import print_json, print_table
from edgesdk.evaluation.benchmark import Benchmark, benchmark_precisions, warn_if_int8_is_slower
from edgesdk.options import checked_size

_MOST_FRAMES = 32


@click.command("bench")
@bundle_argument
@click.argument("frames", type=PATH, nargs=-1)
@click.option("--data", type=PATH, multiple=True, help="The same as FRAMES.")
@click.option("--frame", metavar="WxH", help="The size of the generated frame. Default: that of the bundle's frames.")
@click.option("--runs", type=int, default=100, show_default=True)
@click.option("--interval", type=float, metavar="SECONDS", help="Start one run this often, as a triggered camera does.")
@report_option
@json_option
@detector_options
def command(
    bundle: Path,
    frames: tuple[Path, ...],
    data: tuple[Path, ...],
    frame: str | None,
    runs: int,
    interval: float | None,
    report: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Measure latency, throughput, start-up and memory.

    FRAMES are images or folders, of which the first 32 are used. Without them a frame is generated.
    Without --precision, every precision that the bundle has for this back end is timed.

    \b
    Example:
      edgesdk bench steel.edge frames/
    """
    files = image_files([*frames, *data])[:_MOST_FRAMES]
    results = benchmark_precisions(
        bundle, files, runs=runs, interval=interval, frame_size=checked_size(frame) if frame else None, **options
    )
    if as_json:
        print_json({**msgspec.to_builtins(results[0]), "other_precisions": results[1:]})
    else:
        print_benchmark(results[0])
        if len(results) > 1:
            click.echo()
            print_table(map(_side_by_side, results), ("precision", "p50 ms", "p99 ms", "frames/s", "start s", "MB"))
    medians = {result.precision: result.latency_ms["total"].p50 for result in results}
    if (int8 := medians.pop("int8", None)) and medians:
        fastest = min(medians, key=medians.__getitem__)
        warn_if_int8_is_slower(medians[fastest] / int8, fastest)
    if report:
        from edgesdk.converters.layer_costs import profile_layers
        from edgesdk.reports.commands import write_benchmark_page

        write_benchmark_page(report, bundle, options, files, results, profile_layers)


def _side_by_side(result: Benchmark) -> tuple[str, ...]:
    total = result.latency_ms["total"]
    figures = (total.p50, total.p99, result.throughput_fps, result.cold_start_s, result.peak_memory_mb)
    return result.precision, *(f"{figure:.3g}" if figure < 1000 else f"{figure:.0f}" for figure in figures)


def print_benchmark(result: Benchmark) -> None:
    print_table(
        (
            (stage, *(f"{value:8.2f}" for value in msgspec.structs.astuple(latency)))
            for stage, latency in result.latency_ms.items()
        ),
        header=("ms", *(name.rjust(8) for name in ("p50", "p90", "p99", "max"))),
    )
    click.echo()
    pace = f"{result.interval_s:g} s apart" if result.interval_s else "back to back"
    origin = "generated" if result.generated_frames else "real"
    frames = "{}x{} {}, into {}x{}".format(*result.frame_size, origin, *result.input_size)
    print_table(
        [
            ("Throughput", f"{result.throughput_fps:g} frames a second, through predict_batch"),
            ("Cold start", f"{result.cold_start_s:.2f} s from process start to first result"),
            ("Peak memory", f"{result.peak_memory_mb:.0f} MB"),
            ("Frames", f"{frames}; {result.runs} runs {pace}, {result.boxes_per_frame:g} boxes a frame"),
            ("Running", f"{result.precision} on {result.backend} ({result.device})"),
            *(("Stepped down", message) for message in result.step_downs),
            ("Source", describe_cost(result.source_cost)),
            ("Converted", describe_cost(result.cost)),
            ("Machine", "; ".join(f"{key} {value}" for key, value in result.machine.items())),
        ]
    )
