"""Running and tracing a module, with errors that name the layer at fault."""

import contextlib
import copy
import functools
import io
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import onnx
import onnx_ir as ir
import torch
from torch import Tensor, nn

from edgesdk.bundle.findings import Rewrite
from edgesdk.bundle.manifest import Family
from edgesdk.converters.graph.divergence import EXACT
from edgesdk.converters.graph.models import simplify
from edgesdk.converters.graph.nodes import name_of
from edgesdk.converters.graph.opset import OPSET, check_standard_operators
from edgesdk.converters.graph.running import Reference
from edgesdk.converters.importers.exportable import Exportable
from edgesdk.converters.importers.outputs import answer_among
from edgesdk.errors import ConversionError
from edgesdk.system.arrays import relative_error


def run_module(module: nn.Module, image: Tensor) -> object:
    try:
        with torch.no_grad():
            return module(image)
    except Exception as error:
        size = f"{image.shape[-1]}x{image.shape[-2]}"
        layer = _innermost_layer(module, error)
        raise ConversionError(f"The model itself fails at {size}, in {layer}: {_first_line(error)}") from error


def export_onnx(module: nn.Module, image: Tensor, family: Family | None = None) -> tuple[ir.Model, list[Rewrite]]:
    """The graph, and what had to be swapped to trace it."""
    # Heads build their grids on the first call, and the trace should see constants.
    places = _answer_places(run_module(module, image), family)
    try:
        with module.register_forward_hook(lambda _module, _inputs, output: _picked(output, places)):
            return _trace(module, (image,))
    except Exception as error:
        raise ConversionError(
            f"Cannot export {_untraceable_layer(module, image)}: {_first_line(error)} "
            "Write that layer with operations that ONNX has, or give such a form of it with --replace."
        ) from error


def first_misexported(original: nn.Module, exportable: nn.Module, example: Tensor, image: Tensor) -> str | None:
    """Trace on the example with every layer's output exposed, then run the trace and the original on the image."""
    with _recording_outputs(original) as expected:
        run_module(original, image)
    with _recording_outputs(exportable) as traced:

        def expose(*_: object) -> tuple[Tensor, ...]:
            return tuple(traced[name] for name in expected if name in traced)

        with exportable.register_forward_pre_hook(lambda *_: traced.clear()), exportable.register_forward_hook(expose):
            model, _ = _trace(exportable, (example,))
    model = simplify(model)
    actual = Reference(model)(image.numpy())
    for name, output in zip([name for name in expected if name in traced], model.graph.outputs, strict=True):
        if relative_error(expected[name].numpy(), actual[name_of(output)]) > EXACT:
            return describe_layer(name, original.get_submodule(name))
    return None


def tensors_in(output: object) -> Iterator[Tensor]:
    if isinstance(output, Tensor):
        yield output
    elif isinstance(output, tuple | list | Mapping):
        for item in output.values() if isinstance(output, Mapping) else output:
            yield from tensors_in(item)


def answer_of(module: nn.Module, image: Tensor, family: Family | None) -> tuple[Tensor, ...]:
    output = run_module(module, image)
    return _picked(output, _answer_places(output, family))


def _answer_places(output: object, family: Family | None) -> list[int]:
    shapes = [tuple(tensor.shape) for tensor in tensors_in(output)]
    if not shapes:
        raise ConversionError(f"The model returns a {type(output).__name__}, not a tensor of decoded boxes.")
    names = [*map(str, output if isinstance(output, Mapping) else ()), *[""] * len(shapes)]
    return answer_among(shapes, names, family)


def _picked(output: object, places: list[int]) -> tuple[Tensor, ...]:
    tensors = list(tensors_in(output))
    return tuple(tensors[place] for place in places)


def _trace(module: nn.Module, inputs: tuple[Any, ...]) -> tuple[ir.Model, list[Rewrite]]:
    """An autograd function's own ONNX form is taken if it is a standard one. Otherwise its `forward` is traced."""

    def attempt(open_functions: bool) -> tuple[ir.Model, list[Rewrite]]:
        stream: Any = io.BytesIO()
        exportable = Exportable(module)
        # The TorchScript tracer writes opset 17 directly, and follows the untidy Python of forks.
        with warnings.catch_warnings(), torch.no_grad(), exportable.active(open_functions=open_functions):
            warnings.simplefilter("ignore")
            torch.onnx.export(module, inputs, stream, dynamo=False, opset_version=OPSET, input_names=["images"])
        return ir.from_proto(onnx.load_from_string(stream.getvalue())), list(exportable.records)

    with contextlib.suppress(Exception):
        model, records = attempt(open_functions=False)
        check_standard_operators(model)
        return model, records
    return attempt(open_functions=True)


def _first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:400]


def describe_layer(name: str, layer: nn.Module) -> str:
    return f"layer {name} ({type(layer).__name__})" if name else f"the forward of {type(layer).__name__}"


def _innermost_layer(module: nn.Module, error: Exception) -> str:
    names = {id(layer): name for name, layer in module.named_modules()}
    culprit, entry = module, error.__traceback__
    while entry is not None:
        if id(owner := entry.tb_frame.f_locals.get("self", module)) in names:
            culprit = owner
        entry = entry.tb_next
    return describe_layer(names[id(culprit)], culprit)


@contextlib.contextmanager
def recording_inputs(module: nn.Module, names: Iterable[str]) -> Iterator[dict[str, tuple[Any, ...]]]:
    """What these layers get on their first call, in the order of the calls."""
    recorded: dict[str, tuple[Any, ...]] = {}

    def record(name: str, _layer: nn.Module, inputs: tuple[Any, ...]) -> None:
        if name not in recorded:
            recorded[name] = copy.deepcopy(inputs)  # layers work in place

    with contextlib.ExitStack() as hooks:
        for name in names:
            hooks.enter_context(module.get_submodule(name).register_forward_pre_hook(functools.partial(record, name)))
        yield recorded


@contextlib.contextmanager
def _recording_outputs(module: nn.Module) -> Iterator[dict[str, Tensor]]:
    """What each layer gives on its first call, in the order of their ends, so children come before their parent."""
    recorded: dict[str, Tensor] = {}

    def record(name: str, _layer: nn.Module, _inputs: object, output: object) -> None:
        tensor = next(tensors_in(output), None)
        if name not in recorded and tensor is not None and tensor.is_floating_point():
            recorded[name] = tensor.clone()

    with contextlib.ExitStack() as hooks:
        for name, layer in module.named_modules():
            # Frameworks share one activation among all layers, and its name would tell nothing.
            if type(layer).__module__ != nn.ReLU.__module__:
                hooks.enter_context(layer.register_forward_hook(functools.partial(record, name)))
        yield recorded


def _untraceable_layer(module: nn.Module, image: Tensor) -> str:
    """The exporter names only the operator, so descend into whichever layer fails on its own."""
    with recording_inputs(module, dict(module.named_modules())) as inputs:
        run_module(module, image)
    culprit = sound = ""
    for name, arguments in list(inputs.items())[1:]:  # in the order of their calls, so parents come first
        if (culprit and not name.startswith(f"{culprit}.")) or (sound and name.startswith(f"{sound}.")):
            continue
        try:
            _trace(module.get_submodule(name), arguments)
            sound = name
        except Exception:
            culprit = name
    return describe_layer(culprit, module.get_submodule(culprit))
