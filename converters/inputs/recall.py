"""Storing the thresholds that reach a recall target on the user's labels."""

from typing import Any

from edgesdk.bundle import Bundle
from edgesdk.datasets import LabelledSet
from edgesdk.detector import Detector
from edgesdk.errors import OptionError
from edgesdk.evaluation.thresholds import thresholds_for_recall


def require_labels(labelled: LabelledSet | None) -> LabelledSet:
    if labelled is None:
        raise OptionError("--recall chooses thresholds from labels. Pass a labelled set as --data.")
    return labelled


def with_recall(bundle: Bundle, labelled: LabelledSet | None, recall: float, **int8_options: Any) -> Bundle:
    """Chosen in FP32. With the `Detector` options of an INT8 graph, they are only lowered as far as that needs."""
    with Detector(bundle, **int8_options or {"device": "CPU", "precision": "fp32"}) as detector:
        thresholds = thresholds_for_recall(detector, require_labels(labelled), recall, only_lower=bool(int8_options))
    return bundle.with_settings(conf=thresholds).with_manifest(recall_target=recall)
