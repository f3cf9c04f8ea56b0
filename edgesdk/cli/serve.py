import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import click

from edgesdk.cli.options import PATH, detector_options
from edgesdk.errors import MissingExtraError, OptionError
from edgesdk.streams.options import TIMEOUT
from edgesdk.system.files import plain_name
from edgesdk.writers.keeper import KEEP_MB

_POSITIVE = click.FloatRange(0, 1e6, min_open=True)


@click.command("serve")
@click.argument("bundles", metavar="[NAME=]BUNDLE...", nargs=-1, required=True)
@click.option(
    "--host", default="127.0.0.1", show_default=True, help="The address to listen on. Any but loopback needs a token."
)
@click.option("--port", type=click.IntRange(0, 65535), default=8080, show_default=True)
@click.option("--token", envvar="EDGESDK_TOKEN", show_envvar=True, help="The secret that callers must send.")
@click.option("--max-mb", type=_POSITIVE, default=64, show_default=True, help="The largest body of a request.")
@click.option("--max-megapixels", type=_POSITIVE, default=64, show_default=True, help="The largest frame.")
@click.option("--max-queue", type=click.IntRange(1), default=16, show_default=True, help="The most requests at once.")
@click.option("--keep", type=PATH, metavar="FOLDER", help="Store the frames of rejected and uninspected parts here.")
@click.option("--keep-mb", type=float, help=f"Beyond this size, the oldest of those go. Default: {KEEP_MB}.")
@click.option("--source", metavar="[NAME=]SOURCE", multiple=True, help="Also inspect this camera, stream or video.")
@click.option("--timeout", default=TIMEOUT, show_default=True, help="Seconds before a silent source is reconnected.")
@click.option("--allow-still", is_flag=True, help="Accept a source whose picture never changes.")
@click.option("--harmless", metavar="REGEX", help="Messages of a source's decoder that do not mean damage.")
@click.option("--camera-size", metavar="WxH", help="The mode to ask of a source such as 0.")
@detector_options
def command(
    bundles: Sequence[str],
    source: Sequence[str],
    max_mb: float,
    max_megapixels: float,
    max_queue: int,
    keep_mb: float | None,
    **options: Any,
) -> None:
    """Inspect frames for other programs, over HTTP.

    POST an image file or raw pixels to /predict, with ?model=NAME if there are several bundles. Only the status 200
    means that the frame was inspected. When a bundle's file is replaced, the server switches to the new one.

    \b
    Example:
      edgesdk serve top=steel.edge side=edges.edge --keep rejects --port 8080
    """
    try:
        from edgesdk.server.bodies import Limits
        from edgesdk.server.running import serve
    except ModuleNotFoundError as error:
        raise MissingExtraError.needing("serve", error) from error

    if keep_mb is not None and not options["keep"]:
        raise OptionError("--keep-mb limits the folder of --keep. Name that folder too.")
    models = _named_bundles(bundles)
    serve(
        models,
        [_named_source(each, models) for each in source],
        limits=Limits(round(max_mb * 1e6), round(max_megapixels * 1e6), max_queue),
        keep_mb=KEEP_MB if keep_mb is None else keep_mb,
        streaming={name: options.pop(name) for name in ("timeout", "allow_still", "harmless", "camera_size")},
        on_ready=lambda address: click.echo(f"Listening on {address}"),
        **options,
    )


def _named_bundles(arguments: Sequence[str]) -> dict[str, Path]:
    """A bundle with no name gets that of its file."""
    bundles: dict[str, Path] = {}
    for argument in arguments:
        name, path = plain_name(Path(argument).stem), Path(argument)
        if (named := re.fullmatch(r"([^=/\\]*)=(.*)", argument)) and not path.exists():
            name, path = named[1], Path(named[2]).expanduser()  # not every shell expands a ~ there
            if not name or name != plain_name(name):
                raise OptionError(f"{name!r} cannot name a model. Use up to 40 letters, digits, _ and -.")
        if name.casefold() in map(str.casefold, bundles):  # on Windows they would share a folder of --keep
            raise OptionError(f"Two models have the name {name}. Give each its own, as in top=a.edge side=b.edge.")
        bundles[name] = path
    return bundles


def _named_source(argument: str, models: Collection[str]) -> tuple[str, str]:
    name, _, source = argument.partition("=")
    if source and name in models:
        return name, source
    if len(models) > 1:
        raise OptionError(f"Say which model inspects each source: --source NAME=SOURCE, with {' or '.join(models)}.")
    return next(iter(models)), argument
