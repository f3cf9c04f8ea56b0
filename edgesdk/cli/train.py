import logging
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgesdk.cli.options import PATH, json_option
from edgesdk.cli.output import command_line, print_json, print_table

if TYPE_CHECKING:
    from edgesdk.zoo.trainer import Epoch

logger = logging.getLogger(__name__)

_QUIET_SECONDS = 10
_ONLY_PATCHCORE, _SHARED = {"backbone", "bank_size", "bit_depth", "mixed"}, {"imgsz", "seed"}


# The defaults are those of TrainingOptions, which cannot be imported here: `edgesdk --help` must not need torch.
@click.command("train")
@click.argument("name")
@click.option("--data", type=PATH, required=True, help="A labelled set. For patchcore, a folder of good frames.")
@click.option("-o", "--output", type=PATH, help="The checkpoint to write. Default: NAME.safetensors.")
@click.option("--weights", type=PATH, help="A checkpoint of this design to start from. It may have other classes.")
@click.option("--imgsz", type=int, help="The long side of the input. Default: by the images.")
@click.option("--width", type=float, help="Multiplies the channels. Default: 1.")
@click.option("--depth", type=float, help="Multiplies the repeated blocks. Default: 1.")
@click.option("--epochs", type=int, help="Default: 100, or as many as give a small set 2,000 steps.")
@click.option("--minutes", type=float, help="A time budget for the detector. The schedule is fitted into it.")
@click.option("--batch", type=int, help="Default: 16.")
@click.option("--learning-rate", type=float, help="The peak rate. Default: 0.01.")
@click.option("--box-loss", help="giou, ciou, siou or focal-eiou. Default: the design's own.")
@click.option("--mosaic", type=float, help="The share of pictures that are mosaics. Default: 0.5.")
@click.option("--classifier-epochs", type=int, help="For the second stage of yolov5-efficientnet. Default: 40.")
@click.option("--backbone", help="For patchcore: a timm model on the hub, or its folder. Default: resnet18.a1_in1k.")
@click.option("--bank-size", type=int, help="For patchcore: how many good cells it keeps. Default: 1024.")
@click.option("--bit-depth", type=int, help="For patchcore: the bits that 16-bit frames hold.")
@click.option("--mixed", is_flag=True, default=None, help="For patchcore: accept frames of several sizes or products.")
@click.option("--seed", type=int, help="Default: 0.")
@click.option("--device", help="cpu, cuda or cuda:N. Default: CUDA if there is one.")
@click.option("--threads", type=click.IntRange(min=1), help="CPU threads. Default: all cores.")
@click.option("--overwrite", is_flag=True, help="Replace an existing checkpoint.")
@json_option
def command(
    name: str, data: Path, output: Path | None, threads: int | None, overwrite: bool, as_json: bool, **given: Any
) -> None:
    """Train a reference detector, or learn from good parts alone.

    NAME is patchcore, which needs no labels and finds whatever is unlike the good frames.

    Or it is bcgs-yolov7-tiny, simam-yolov7, drspd-yolov7, yolov5-efficientnet or yolo-wdd, or one of their bases:
    yolov5s, yolov7-tiny or yolov7. After a kill, the same command resumes from the last finished epoch.

    \b
    Example:
      edgesdk train patchcore --data good/ -o bottle.safetensors
      edgesdk train yolo-wdd --data data.yaml --weights steel.safetensors -o tiles.safetensors
    """
    import torch

    from edgesdk.zoo import TrainingOptions, train

    output = output or Path(f"{name}.safetensors")
    if output.is_file() and not overwrite:
        raise click.ClickException(f"{output} exists. Choose another --output, or pass --overwrite.")
    given = {key: value for key, value in given.items() if value is not None}
    if unused := given.keys() - _ONLY_PATCHCORE - _SHARED if name == "patchcore" else given.keys() & _ONLY_PATCHCORE:
        raise click.UsageError(f"--{min(unused).replace('_', '-')} has no effect with {name}. Leave it out.")
    if threads:
        torch.set_num_threads(threads)
    if name == "patchcore":
        _learn_good_parts(data, output, given, as_json)
        return
    report = train(name, data, output, TrainingOptions(**given), on_progress=_show_classifier, on_epoch=_epoch_logger())
    if as_json:
        print_json({**vars(report), "checkpoint": str(report.checkpoint)})
        return
    images = "val split" if report.scored_on == "val" else "training images. It will be lower on others"
    rows = [
        ("Wrote", output),
        ("Score", f"mAP50 {report.map50:.3f} and recall {report.recall:.3f}, on the {images}"),
        ("Classes", f"{len(report.names)}: {', '.join(report.names)}"),
        ("Trained", f"{report.epochs:.3g} epochs on {report.images} images, in {report.seconds / 60:.1f} min"),
    ]
    if report.recall:
        rows.append(("Next", command_line("convert", output, "-o", output.with_suffix(".edge"), "--data", data)))
    print_table(rows)


def _learn_good_parts(data: Path, output: Path, options: dict[str, Any], as_json: bool) -> None:
    from edgesdk.zoo import train_patchcore

    report = train_patchcore(data, output, **options)
    if as_json:
        print_json({**vars(report), "checkpoint": str(report.checkpoint)})
        return
    learnt = f"{report.images - report.held_back} frames at {report.size[0]}x{report.size[1]}"
    threshold = (
        f"set on {report.held_back} other frames. Expect {report.false_rejects:.1%} false rejects on parts like them, "
        f"and at most {report.false_rejects_bound:.1%} with 95% confidence"
    )
    suspects = [f"{file} (score {score:.2f})" for file, score in report.suspects.items()]
    depth = ("--bit-depth", options["bit_depth"]) if "bit_depth" in options else ()
    print_table(
        [
            ("Wrote", output),
            ("Learnt", f"from {learnt}, in {report.seconds:.0f} s"),
            ("Threshold", threshold),
            ("Escapes", "not measured. That takes bad parts, and `edgesdk eval`"),
            *(("" if index else "Look wrong", suspect) for index, suspect in enumerate(suspects)),
            ("Next", command_line("convert", output, "-o", output.with_suffix(".edge"), "--data", data, *depth)),
        ]
    )


def _epoch_logger() -> Callable[["Epoch"], None]:
    """A line for the first epoch and for each one with a score, and otherwise no more than one in ten seconds."""
    last = -math.inf

    def log(epoch: "Epoch") -> None:
        nonlocal last
        if epoch.map50 is not None or time.monotonic() - last > _QUIET_SECONDS:
            last, score = time.monotonic(), "" if epoch.map50 is None else f", mAP50 {epoch.map50:.3f}"
            left = divmod(round(epoch.seconds_left), 60)
            logger.info(
                "Epoch %d of %d: loss %.3f%s, %d:%02d left.", epoch.number, epoch.total, epoch.loss, score, *left
            )

    return log


def _show_classifier(stage: str, share: float, loss: float) -> None:
    if stage == "classifier":
        logger.info("Classifier: %.0f%% done, loss %.3f.", 100 * share, loss)
