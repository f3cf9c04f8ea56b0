"""Finding weights that a model holds and does not run, as when it is loaded into other code than trained it."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from edgesdk.converters.importers.frameworks import head_of
from edgesdk.converters.importers.tracing import run_module, tensors_in

# Children of the known heads that only training, or the other one of two heads, runs.
_TRAINING_ONLY = re.compile(
    r"(one2one_)?cv[234]|dfl|m2|denoising_class_embed|dec_score_head|(cls|reg)_preds_(ab|dist)|proj_conv|aux_head"
)


class _Watch(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.seen: set[int] = set()

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        self.seen.update(map(id, tensors_in([args, kwargs])))
        return func(*args, **kwargs or {})


def unused_layers(module: nn.Module, image: Tensor) -> list[str]:
    """The outermost layers of which no weight takes part in the answer."""
    with _Watch() as watch:
        run_module(module, image)
    head = head_of(module)
    excused = [child for name, child in head.named_children() if _TRAINING_ONLY.fullmatch(name)]
    excused += [stage] if isinstance(stage := getattr(module, "second_stage", None), nn.Module) else []
    watch.seen.update(id(weights) for layer in excused for weights in layer.parameters())
    watch.seen.add(id(getattr(head, "proj", None)))

    def search(layer: nn.Module, path: str) -> Iterator[str]:
        unseen = [id(weights) not in watch.seen for weights in layer.parameters()]
        if unseen and all(unseen) and path:
            yield path.removesuffix(".")
        elif any(unseen):
            yield from (path + name for name, own in layer.named_parameters(recurse=False) if id(own) not in watch.seen)
            for name, child in layer.named_children():
                yield from search(child, f"{path}{name}.")

    return list(search(module, ""))
