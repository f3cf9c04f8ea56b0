"""Options that several commands share. Their names are those of the library's arguments."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, get_args

import click

from edgesdk.bundle.manifest import Precision
from edgesdk.heads.rules import NmsKind
from edgesdk.options import checked_report
from edgesdk.runtimes import BACKENDS

Command = TypeVar("Command", bound=Callable[..., Any])
PATH = click.Path(path_type=Path)


def _together(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


class _Conf(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    name = "score"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            if "=" not in value:
                return float(value)
            # Only a comma after a threshold ends a pair, so a name may hold commas.
            pairs = (pair.rsplit("=", 1) for pair in re.sub(r"(=\s*[\d.eE+-]+\s*),", r"\1\n", value).split("\n"))
            return {name.strip(): float(threshold) for name, threshold in pairs}
        except ValueError:
            self.fail(f"{value!r} is neither a number such as 0.25 nor a list such as pit=0.2,scratch=0.4", param, ctx)


class _Region(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    name = "x1,y1,x2,y2"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value == "all":
            return value
        try:
            left, top, right, bottom = map(int, value.split(","))
        except ValueError:
            self.fail(f"{value!r} is not a left, top, right and bottom in pixels, such as 0,200,4096,1800", param, ctx)
        return [left, top, right, bottom]


bundle_argument = click.argument("bundle", type=PATH)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")

setting_options = _together(
    click.option("--conf", type=_Conf(), help="The score that a box must exceed, or some by class: pit=0.2,dent=0.4."),
    click.option("--iou", type=float, help="The IoU above which NMS treats two boxes as one."),
    click.option("--nms", type=click.Choice(get_args(NmsKind)), help="The kind of NMS."),
    click.option(
        "--agnostic/--per-class", default=None, help="Whether boxes of different classes suppress each other."
    ),
    click.option("--max-det", type=int, help="The most boxes for a frame. A result that is cut says so."),
    click.option(
        "--tile/--no-tile", default=None, help="Cover each frame with overlapping tiles, and do not shrink it."
    ),
    click.option("--tile-overlap", type=float, help="The share of a tile that its neighbour sees too. Default: 0.2."),
    click.option("--tile-scale", type=float, help="Resize tiles by this, to the scale of training. Default: 1."),
    click.option("--tile-whole/--no-tile-whole", default=None, help="Also look at the whole frame, for large defects."),
    click.option("--roi", type=_Region(), help='Inspect only this region of each frame, or "all".'),
    click.option("--bit-depth", type=int, help="The bits that 16-bit frames hold, such as 10, 12 or 16."),
    click.option("--pixel-size", metavar="MM[xMM]", help="The millimetres of a pixel, or of its width and its height."),
)
"""What a bundle can store."""
recall_option = click.option(
    "--recall",
    type=float,
    help="Choose and store each class's threshold, so that it finds this share of its defects in --data.",
)

detector_options = _together(
    click.option("--backend", type=click.Choice(["auto", *BACKENDS]), default="auto", show_default=True),
    click.option("--device", help="OpenVINO: CPU, GPU or NPU. TensorRT: the GPU's number."),
    click.option("--precision", type=click.Choice(get_args(Precision)), help="Default: the bundle's for the back end."),
    click.option("--threads", type=int, help="CPU threads for the network. Default: all cores."),
    setting_options,
    click.option(
        "--check-exposure/--no-check-exposure",
        default=None,
        help="Refuse dark, flat, blurred, noisy and incomplete frames. Default: on.",
    ),
)
"""The keyword arguments of `Detector`."""


def _checked(context: click.Context, parameter: click.Parameter, path: Path | None) -> Path | None:
    return path and checked_report(path)


report_option = click.option(
    "--report", type=PATH, metavar="FILE.html", callback=_checked, help="Also write a self-contained page to sign off."
)
