"""Measuring a bundle: its accuracy, its agreement with a reference, and its speed."""

from edgesdk.evaluation.scores import Evaluation, evaluate, evaluate_detector

__all__ = ["Evaluation", "evaluate", "evaluate_detector"]
