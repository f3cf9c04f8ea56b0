from pathlib import Path
from typing import Any

import click

from edgesdk.cli.options import bundle_argument, detector_options
from edgesdk.errors import MissingExtraError

_POSITIVE = click.FloatRange(0, 1e6, min_open=True)


@click.command("serve")
@bundle_argument
@click.option(
    "--host", default="127.0.0.1", show_default=True, help="The address to listen on. Any but loopback needs a token."
)
@click.option("--port", type=click.IntRange(0, 65535), default=8080, show_default=True)
@click.option("--token", envvar="EDGESDK_TOKEN", show_envvar=True, help="The secret that callers must send.")
@click.option("--max-mb", type=_POSITIVE, default=64, show_default=True, help="The largest body of a request.")
@click.option("--max-megapixels", type=_POSITIVE, default=64, show_default=True, help="The largest frame.")
@click.option("--max-queue", type=click.IntRange(1), default=16, show_default=True, help="The most requests at once.")
@click.option("--source", help="Also inspect this camera, stream or video, and show it on the page.")
@detector_options
def command(bundle: Path, max_mb: float, max_megapixels: float, max_queue: int, **options: Any) -> None:
    """Inspect frames for other programs, over HTTP.

    POST an image file or raw pixels to /predict. Only the status 200 means that the frame was inspected. When the
    bundle's file is replaced, the server switches to the new one.

    \b
    Example:
      edgesdk serve steel.edge --port 8080
    """
    try:
        from edgesdk.server.bodies import Limits
        from edgesdk.server.running import serve
    except ModuleNotFoundError as error:
        raise MissingExtraError.needing("serve", error) from error

    limits = Limits(round(max_mb * 1e6), round(max_megapixels * 1e6), max_queue)
    serve(bundle, limits=limits, on_ready=lambda address: click.echo(f"Listening on {address}"), **options)
