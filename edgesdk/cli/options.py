"""Options that several commands share. Their names are those of the library's arguments."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast, get_args

import click
from msgspec import inspect

from edgesdk.bundle.manifest import Precision
from edgesdk.bundle.settings import Settings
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

_POLYGONS = {"metavar": "X,Y,X,Y,X,Y...", "multiple": True, "callback": lambda _context, _option, given: given or None}
# Those that are typed in a way of their own. Any other option follows from its field.
_TYPED: dict[str, dict[str, Any]] = {
    "conf": {"type": _Conf()},
    "min_size": {"type": _Conf(), "metavar": "MM"},
    "zone": _POLYGONS,
    "ignore_zone": _POLYGONS,
    "roi": {"type": _Region()},
    "pixel_size": {"metavar": "MM[xMM]"},
}


def _setting_option(field: inspect.Field) -> Callable[[Command], Command]:
    assert isinstance(field.type, inspect.Metadata)
    flag, kind, about = field.name.replace("_", "-"), field.type.type, field.type.extra_json_schema or {}
    kind = kind.types[0] if isinstance(kind, inspect.UnionType) else kind
    if isinstance(kind, inspect.BoolType):
        off = "per-class" if flag == "agnostic" else f"no-{flag}"
        return click.option(f"--{flag}/--{off}", default=None, help=about["description"])
    plain: object = int if isinstance(kind, inspect.IntType) else float
    typed = {"type": click.Choice(kind.values) if isinstance(kind, inspect.LiteralType) else plain}
    return click.option(f"--{flag}", help=about["description"], **_TYPED.get(field.name, typed))


setting_options = _together(*map(_setting_option, cast(inspect.StructType, inspect.type_info(Settings)).fields))
"""What a bundle can store."""
target_options = _together(
    click.option("--max-escapes", type=float, metavar="SHARE", help="Target: the bad parts that may get through."),
    click.option(
        "--max-false-rejects", type=float, metavar="SHARE", help="Target: the good parts that may be rejected."
    ),
    click.option(
        "--recall", type=_Conf(), metavar="SHARE", help="Target: each class's recall, or some: pit=0.9,dent=0.8."
    ),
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
