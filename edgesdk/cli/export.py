from pathlib import Path
from typing import Any, get_args

import click

from edgesdk.bundle.manifest import Precision
from edgesdk.cli.options import PATH, bundle_argument, json_option
from edgesdk.cli.output import print_json, print_table


@click.command("export")
@bundle_argument
@click.option("--to", type=click.Choice(["native", "onnx", "openvino", "tensorrt"]), required=True)
@click.option("-o", "--output", type=PATH, required=True, help="A .native, .onnx, .xml or .engine file, or a folder.")
@click.option(
    "--precision",
    type=click.Choice(get_args(Precision)),
    help="Default: FP32 for ONNX, or else what a detector would run.",
)
@click.option("--whole", is_flag=True, help="For ONNX: from a BGR frame to its final boxes, at the stored settings.")
@click.option(
    "--arch", type=click.Choice(["x86_64", "aarch64"]), help="For native: the station's. Default: this computer's."
)
@click.option(
    "--check-exposure/--no-check-exposure", default=True, help="For native: refuse dark, blurred or noisy frames."
)
@click.option("--device", help="TensorRT: the number of the GPU to build for.")
@json_option
def command(bundle: Path, output: Path, as_json: bool, **options: Any) -> None:
    """Write a model that runs without Python.

    With --to native, it is the file of edgesdk's C library, for C, C++ and C#. For the other runtimes, without --whole,
    it takes letterboxed 8-bit RGB and gives every cell's box and scores, before NMS. A two-stage bundle gives two
    models. A TensorRT engine runs only on the TensorRT version and kind of GPU that built it.

    \b
    Example:
      edgesdk export steel.edge --to native -o steel.native
    """
    from edgesdk.converters.exporters import export

    files = [str(file) for file in export(bundle, output, **options)]
    if as_json:
        print_json({"files": files})
    else:
        print_table(("Wrote", file) for file in files)
