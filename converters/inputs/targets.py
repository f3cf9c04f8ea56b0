"""Storing targets in a bundle, with the thresholds that meet them on the user's labels."""

import logging
from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from edgesdk.bundle import Bundle
from edgesdk.bundle.findings import Findings
from edgesdk.bundle.settings import Conf
from edgesdk.bundle.sign_off import Targets
from edgesdk.converters.inputs.samples import GivenData
from edgesdk.datasets import LabelledSet
from edgesdk.datasets.discovery import load_if_labelled
from edgesdk.detector import Detector
from edgesdk.errors import OptionError
from edgesdk.evaluation.acceptance import targets_in_force
from edgesdk.evaluation.fingerprints import fingerprints
from edgesdk.evaluation.thresholds import tune

logger = logging.getLogger(__name__)


def labels_to_choose_on(targets: Targets, data: GivenData | None, conf: Conf | None) -> LabelledSet | None:
    """None if no target is given, or nothing is labelled. The thresholds then stay as they are."""
    if not targets:
        return None
    labelled = data and (data.labelled or load_if_labelled(data.path))  # parts can be judged without boxes
    if targets.recall and conf is None and not (labelled and labelled.has_boxes):
        raise OptionError("--recall chooses thresholds from boxes. Pass a labelled set as --data, or give --conf.")
    if labelled is None and conf is None:
        logger.warning(
            "The thresholds stay as they are. To choose them for the targets, pass a labelled set as --data."
        )
    return labelled


def with_targets(
    bundle: Bundle, given: Targets, labelled: LabelledSet | None, conf: Conf | None, findings: Findings
) -> Bundle:
    """The thresholds are chosen in FP32, apart from those that `conf` gives. It raises if they fail a target."""
    manifest, targets = bundle.manifest, targets_in_force(bundle.manifest, given)
    used = manifest.sign_off.threshold_frames
    is_fixed = np.array(
        [name in conf if isinstance(conf, Mapping) else conf is not None for name in manifest.final_names]
    )
    if labelled is not None:
        with Detector(bundle, device="CPU", precision="fp32") as detector:
            thresholds, findings.trade_off = tune(detector, labelled, targets, is_fixed)
        manifest = bundle.with_settings(conf=thresholds).manifest
    if labelled is not None and not is_fixed.all():
        # The earlier frames stay, since the new thresholds started from the earlier ones.
        added = fingerprints([sample.image for sample in labelled.samples], manifest.settings.bit_depth)
        used = tuple(sorted({*used, *added}))
    manifest = replace(manifest, sign_off=replace(manifest.sign_off, threshold_frames=used))
    return Bundle(manifest.with_targets(targets), bundle.files)
