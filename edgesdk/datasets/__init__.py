"""Labelled sets in the usual formats, read one way for training, evaluation and calibration."""

from edgesdk.datasets.discovery import list_frames, load_labelled_set
from edgesdk.datasets.samples import Label, LabelledSet, Sample
from edgesdk.datasets.splitting import split_set

__all__ = ["Label", "LabelledSet", "Sample", "list_frames", "load_labelled_set", "split_set"]
