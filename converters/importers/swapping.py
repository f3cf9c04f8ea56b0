"""Swapping the user's replacements into a copy of a model, and holding each against the layer that it stands for."""

import contextlib
import copy
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from edgesdk.bundle.findings import USER_REPLACEMENT, Rewrite
from edgesdk.converters.graph.divergence import EXACT
from edgesdk.converters.importers.replacement import Hook
from edgesdk.converters.importers.tracing import describe_layer, recording_inputs, run_module, tensors_in
from edgesdk.errors import ConversionError, OptionError, VerificationError, reported_as
from edgesdk.system.arrays import relative_error


def swap_layers(module: nn.Module, hook: Hook) -> tuple[nn.Module, list[str]]:
    """A copy with the replacements in it, and their paths."""
    with reported_as(ConversionError, "Cannot copy the model to replace its layers"):
        result = copy.deepcopy(module)
    return result, list(_swap_children(result, hook, ""))


def _swap_children(parent: nn.Module, hook: Hook, prefix: str) -> Iterator[str]:
    for name, old in list(parent.named_children()):
        layer = describe_layer(prefix + name, old)
        with reported_as(OptionError, f"The replace function fails on {layer}"):
            new = hook(old)
        if new is None or new is old:
            yield from _swap_children(old, hook, f"{prefix}{name}.")
            continue
        if not isinstance(new, nn.Module):
            raise OptionError(
                f"For {layer}, the replace function returns a {type(new).__name__}, not a module or None."
            )
        # YOLO keeps each layer's wiring on the layer itself.
        vars(new).update({key: value for key, value in vars(old).items() if not hasattr(new, key)})
        setattr(parent, name, new.cpu().float().eval())
        yield prefix + name


def check_swaps(original: nn.Module, swapped: nn.Module, paths: Iterable[str], image: Tensor) -> list[Rewrite]:
    """Feed each pair what the original layer gets for this image."""
    with recording_inputs(original, paths) as inputs:
        run_module(original, image)
    records = []
    for path, arguments in inputs.items():
        layer = describe_layer(path, original.get_submodule(path))
        with reported_as(ConversionError, f"The replacement for {layer} fails"):
            expected, actual = (_outputs(model.get_submodule(path), arguments) for model in (original, swapped))
        error = float("inf")
        with contextlib.suppress(ValueError):  # they differ in number
            error = max(relative_error(*pair) for pair in zip(expected, actual, strict=True))
        if error > EXACT:
            raise VerificationError(
                f"The replacement for {layer} differs from it by {error:.2g} (limit {EXACT:g}). "
                "It must compute the same outputs, with the same weights."
            )
        records.append(Rewrite(USER_REPLACEMENT, path, error))
    return records


def _outputs(layer: nn.Module, arguments: tuple[Any, ...]) -> list[Any]:
    with torch.no_grad():
        return [tensor.numpy() for tensor in tensors_in(layer(*copy.deepcopy(arguments)))]
