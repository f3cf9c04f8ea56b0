"""The `edgesdk` command. Each subcommand is a file that parses, calls the library and prints."""

import importlib
import io
import logging
import sys
from typing import Any

import click

from edgesdk._version import __version__
from edgesdk.errors import EdgeSDKError, MissingExtraError

# Each is a module here with a `command`, imported only when it is used.
COMMANDS = (
    "convert",
    "configure",
    "predict",
    "serve",
    "verify",
    "bench",
    "eval",
    "compare",
    "split",
    "train",
    "demo",
    "export",
    "warm",
    "info",
    "doctor",
    "cache",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return importlib.import_module(f"edgesdk.cli.{cmd_name}").command if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except EdgeSDKError as error:
            raise click.ClickException(str(error)) from error
        except ModuleNotFoundError as error:
            extra = "torch" if error.name in ("torch", "timm", "safetensors") else "convert"
            raise click.ClickException(str(MissingExtraError.needing(extra, error))) from error
        except BrokenPipeError:
            raise  # click ends quietly on it
        except OSError as error:
            raise click.ClickException(str(error)) from error


class _StandardError(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._last: dict[str, str] = {}

    def emit(self, record: logging.LogRecord) -> None:
        # A command may open several detectors, each of which says where it runs.
        if record.levelno == logging.INFO and self._last.get(record.name) == record.getMessage():
            return
        self._last[record.name] = record.getMessage()
        # Looked up each time, because progress bars redirect it.
        print(self.format(record), file=sys.stderr)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="edgesdk")
@click.option("-q", "--quiet", is_flag=True, help="Log only warnings and errors.")
@click.pass_context
def main(context: click.Context, quiet: bool) -> None:
    """Convert defect detectors, prove that their answers are unchanged, and run them fast.

    To see it work, run: edgesdk demo
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file name must not end a run
    logger, handler = logging.getLogger("edgesdk"), _StandardError()
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
    logger.addHandler(handler)
    context.call_on_close(lambda: logger.removeHandler(handler))
