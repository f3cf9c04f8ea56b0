from pathlib import Path
from typing import Any, get_args

import click

import edgesdk
from edgesdk.bundle.manifest import CropResize, Family, Precision, Resize
from edgesdk.bundle.summary import bundle_rows, summary_rows
from edgesdk.cli.options import PATH, json_option, report_option, setting_options, target_options
from edgesdk.cli.output import command_line, print_json, print_table
from edgesdk.images.frame import Color


@click.command("convert")
@click.argument("model", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, help="The bundle to write, such as steel.edge.")
@click.option("--data", type=PATH, help="A folder of frames or a labelled set, to fit the input to and verify on.")
@click.option("--source", type=PATH, help="The folder of the code that trained a YOLOv5, YOLOv7 or fork checkpoint.")
@click.option("--imgsz", type=int, help="The long side of the input. Default: what the model records.")
@click.option("--frame", metavar="WxH", help="The camera's frame size. Default: that of --data, or else a square.")
@click.option("--names", help="Class names between commas, or a data.yaml or text file; _ is a column of no class.")
@click.option("--insist", is_flag=True, help="Write the bundle even if it fails on the labels of --data.")
@click.option("--precision", type=click.Choice(get_args(Precision)), default="fp32", show_default=True)
@click.option("--prune", is_flag=True, help="Remove the channels that your frames do not need. The answers change.")
@click.option("--max-drop", default=0.01, show_default=True, help="What INT8 and --prune may cost in mAP50 and recall.")
@click.option("--time-limit", default=600.0, show_default=True, help="Seconds for each of them to meet that budget.")
@click.option("--rewrite/--no-rewrite", default=True, help="Make the graph faster by exact rewrites. Default: on.")
@click.option("--replace", metavar="FILE.py", help="Its replace(module) gives exportable forms of layers.")
@click.option("--family", type=click.Choice(get_args(Family)), help="The model's family, if its file does not say.")
@click.option("--layout", help="The outputs of a model of no known family, such as cxcywh,normalized,logits.")
@click.option("--resize", type=click.Choice(get_args(Resize)), help="How training resized. Default: the family's way.")
@click.option("--antialias/--no-antialias", default=None, help="Whether it shrank as Pillow does, or as OpenCV does.")
@click.option("--channels", type=click.Choice(get_args(Color)), help="The order of the model's channels.")
@click.option("--input-range", type=float, help="The value of white in its input, before --mean and --std: 1 or 255.")
@click.option("--mean", type=float, nargs=3, help="Subtracted from each channel of its input.")
@click.option("--std", type=float, nargs=3, help="Each channel is then divided by this.")
@setting_options
@target_options
@click.option("--classifier", type=PATH, help="A second stage that names each box: .safetensors, .pt or .onnx.")
@click.option("--classifier-names", help="Its class names, given like --names.")
@click.option("--crop-size", type=int, help="The side of its square input.")
@click.option("--crop-margin", type=float, help="The share of a box's size that a crop adds on each side.")
@click.option("--crop-resize", type=click.Choice(get_args(CropResize)), help="How a crop becomes a square.")
@click.option("--crop-mean", type=float, nargs=3, metavar="R G B", help="Its mean, for pixels in 0..1.")
@click.option("--crop-std", type=float, nargs=3, metavar="R G B", help="Its deviation, for pixels in 0..1.")
@click.option("--details", is_flag=True, help="Print every rewrite and check, and not only the summary.")
@report_option
@json_option
def command(model: Path, output: Path, details: bool, as_json: bool, **options: Any) -> None:
    """Convert a model to a verified bundle.

    MODEL is a .pt, .ckpt, .safetensors or .onnx file. The bundle is written only if it gives the model's own answers,
    or with --prune, answers that are nearly as good.

    \b
    Example:
      edgesdk convert best.pt -o steel.edge --data data.yaml
    """
    report = edgesdk.convert(model, output, **options)
    if as_json:
        print_json(report)
        return
    rows = (bundle_rows if details else summary_rows)(report.manifest, report.int8_speedup)
    following = (
        ("eval", output, options["data"]) if report.accuracy else ("predict", output, "IMAGES", "--save", "drawn")
    )
    print_table([("Converted", f"{model} to {output}"), *rows, ("Next", command_line(*following))])
