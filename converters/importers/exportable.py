"""Standard operators, during a trace, for the torch functions that ONNX lacks."""

import contextlib
import functools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from edgesdk.bundle.findings import Rewrite
from edgesdk.converters.importers import fourier


class Exportable(TorchFunctionMode):
    """Swaps functions, not classes, so it does not matter how a fork has named or arranged its layers."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self._module = module
        self._layers = [""]
        self.records: dict[Rewrite, None] = {}

    @contextlib.contextmanager
    def active(self, *, open_functions: bool) -> Iterator[None]:
        """`open_functions` traces through custom autograd functions, whatever operator they claim to be."""
        with contextlib.ExitStack() as stack:
            for name, layer in self._module.named_modules():
                stack.enter_context(layer.register_forward_pre_hook(lambda *_, name=name: self._layers.append(name)))
                stack.enter_context(layer.register_forward_hook(self._leave))
            for function in _foreign_functions(torch.autograd.Function) if open_functions else ():
                stack.enter_context(mock.patch.object(function, "apply", self._opened(function)))
            with self:
                yield

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func in _SUBSTITUTES:
            name, substitute = _SUBSTITUTES[func]
            if (result := substitute(*args, **kwargs or {})) is not None:
                self._record(name)
                return result
        return func(*args, **kwargs or {})

    def _leave(self, *_: object) -> None:
        self._layers.pop()

    def _record(self, name: str) -> None:
        self.records[Rewrite(name, self._layers[-1])] = None

    def _opened(self, function: Any) -> Callable[..., Any]:
        """torch has no hook on `apply`, so the class is patched, for one trace and to no effect on other threads."""
        tracer, apply = threading.get_ident(), function.apply
        takes_context = function.setup_context is torch.autograd.Function.setup_context

        def opened(*arguments: object) -> Any:
            if threading.get_ident() != tracer:
                return apply(*arguments)
            self._record("custom autograd function traced through")
            return function.forward(*[torch.autograd.function.FunctionCtx()] * takes_context, *arguments)

        return opened


def _foreign_functions(base: Any) -> Iterator[Any]:
    for function in base.__subclasses__():
        if function.__module__.partition(".")[0] != "torch":
            yield function
        yield from _foreign_functions(function)


def _adaptive_pool(
    reduce: Callable[[Tensor, int, list[tuple[int, int]]], Tensor],
    input: Tensor,
    output_size: int | Sequence[int | None],
    return_indices: bool = False,
) -> Tensor | None:
    """ONNX pools only windows of one size, and its exporter only sizes that are plain numbers."""
    wanted = output_size if isinstance(output_size, Sequence) else (output_size, output_size)
    lengths = [int(length) for length in input.shape[-2:]]
    counts = [length if count is None else int(count) for count, length in zip(wanted, lengths, strict=True)]
    if return_indices or (output_size in (1, (1, 1)) and reduce is _window_means):
        return None
    if counts == [1, 1] and reduce is _window_maxima:
        return input.amax((-2, -1), keepdim=True)
    for axis, length, count in zip((-2, -1), lengths, counts, strict=True):
        if count != length:
            windows = [(index * length // count, math.ceil((index + 1) * length / count)) for index in range(count)]
            input = reduce(input, axis, windows)
    return input


def _window_means(x: Tensor, axis: int, windows: list[tuple[int, int]]) -> Tensor:
    if len(windows) == 1:
        return x.mean(axis, keepdim=True)
    rows = [[(start <= at < end) / (end - start) for at in range(windows[-1][1])] for start, end in windows]
    return torch.tensor(rows) @ x if axis == -2 else x @ torch.tensor(rows).T


def _window_maxima(x: Tensor, axis: int, windows: list[tuple[int, int]]) -> Tensor:
    return torch.cat([x.narrow(axis, start, end - start).amax(axis, keepdim=True) for start, end in windows], axis)


_POOLING = "adaptive pooling as reductions and matrix products"
_SUBSTITUTES: dict[Callable[..., Any], tuple[str, Callable[..., Any]]] = {
    nn.functional.adaptive_avg_pool2d: (_POOLING, functools.partial(_adaptive_pool, _window_means)),
    nn.functional.adaptive_max_pool2d: (_POOLING, functools.partial(_adaptive_pool, _window_maxima)),
    **{function: ("FFT as matrix products", substitute) for function, substitute in fourier.SUBSTITUTES.items()},
}
