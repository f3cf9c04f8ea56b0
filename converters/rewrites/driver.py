"""Applying rules one match at a time, and keeping each change only if it gives the same numbers."""

import itertools
import logging
from collections.abc import Collection, Iterable, Sequence

import numpy as np
import onnx_ir as ir

from edgesdk.bundle.findings import Rewrite
from edgesdk.converters.graph.builder import Builder
from edgesdk.converters.graph.divergence import EXACT
from edgesdk.converters.graph.models import register_constants
from edgesdk.converters.graph.nodes import dims, layer, maker, operands
from edgesdk.converters.graph.running import Fragment
from edgesdk.converters.rewrites.known_blocks import known_block
from edgesdk.converters.rewrites.rule import Declined, Replacements, Rule
from edgesdk.system.arrays import Array, relative_error

logger = logging.getLogger(__name__)


def apply_rules(model: ir.Model, stages: Iterable[Sequence[Rule]]) -> tuple[ir.Model, list[Rewrite]]:
    """Each stage runs until none of its rules applies. Outputs keep their names and shapes."""
    driver = _Driver(model.clone())
    for rules in stages:
        while driver.sweep(rules):
            pass
    # A block that was declined may since have been rewritten in another way.
    declined = [record for (node, _), record in driver.declined.items() if node.graph is not None]
    return driver.model, driver.applied + list(dict.fromkeys(declined))


class _Driver:
    def __init__(self, model: ir.Model) -> None:
        self.model, self.graph = model, model.graph
        self.applied: list[Rewrite] = []
        self.declined: dict[tuple[ir.Node, Rule], Rewrite] = {}
        self._serial = itertools.count()

    def sweep(self, rules: Sequence[Rule]) -> bool:
        before = len(self.applied)
        for rule in rules:
            for node in list(self.graph):
                if node.graph is not None and node.op_type in rule.operators:
                    self._try(rule, node)
        return len(self.applied) > before

    def _try(self, rule: Rule, node: ir.Node) -> None:
        # New nodes stay in the scope of the old one, so that errors can still name the layer.
        scope = (node.name or "").rpartition("/")[0]
        new = Builder(f"{scope}/rewritten", self._serial)
        self.declined.pop((node, rule), None)
        block = known_block(rule.replace.__name__, node)
        try:
            result = rule.replace(new, node) or {}
            replacements = _nameable(new, {node.outputs[0]: result} if isinstance(result, ir.Value) else result)
            error = _check(new.nodes, replacements) if replacements else None
        except Declined as reason:
            self.declined[node, rule] = Rewrite(rule.name, layer(node), declined=str(reason), block=block)
        except Exception as fault:  # the graph is untouched so far, and right without the rewrite
            logger.debug("%s failed on %s.", rule.name, layer(node), exc_info=True)
            self.declined[node, rule] = Rewrite(rule.name, layer(node), declined=f"it would fail with {fault!r}")
        else:
            if replacements:
                first = next(iter(replacements)).producer() or node
                self.applied.append(Rewrite(rule.name, layer(first), error, block=block))
                self._commit(node, new.nodes, replacements)
        for unused in reversed(new.nodes):
            if unused.graph is None:
                for position in range(len(unused.inputs)):
                    unused.replace_input_with(position, None)

    def _commit(self, anchor: ir.Node, nodes: list[ir.Node], replacements: Replacements) -> None:
        register_constants(self.graph, nodes)
        self.graph.insert_after(anchor, nodes)
        for old, new in replacements.items():
            old.replace_all_uses_with(new, replace_graph_outputs=True)
            before, after = old.producer(), new.producer()
            if before is not None and after is not None and after in nodes:
                old.name, new.name = new.name, old.name
                if before.op_type == after.op_type:
                    before.name, after.name = after.name, before.name
        self._prune([*replacements, *(node.outputs[0] for node in nodes)])
        if list(replacements) != [anchor.outputs[0]]:
            self.graph.sort()

    def _prune(self, values: list[ir.Value]) -> None:
        while values:
            value = values.pop()
            node = value.producer()
            if any(out.uses() or out.is_graph_output() for out in (node.outputs if node else [value])):
                continue
            if node is not None and node.graph is not None:
                values += filter(None, node.inputs)
                self.graph.remove(node, safe=True)
            elif value.is_initializer():
                del self.graph.initializers[value.name or ""]


def _nameable(new: Builder, replacements: Replacements) -> Replacements:
    """An output of the graph keeps its name, so what stands for it must be a new value of its own."""
    values = list(replacements.values())
    return {
        old: new.Identity(value)
        if old.is_graph_output() and (value.producer() not in new.nodes or values.count(value) > 1)
        else value
        for old, value in replacements.items()
    }


def _check(nodes: list[ir.Node], replacements: Replacements) -> float:
    """Run the old and the new nodes, with the model's weights, on the same noise. Also types the new values."""
    written = [node.outputs[0] for node in nodes]
    read = [*(value for node in nodes for value in operands(node)), *replacements.values()]
    inputs = dict.fromkeys(value for value in read if value not in written)
    if not all(value.shape is not None and all(dims(value)) and value.dtype for value in inputs):
        raise Declined("the shape of its input is not known")
    random = np.random.default_rng(0)
    known = {value: _noise(value, random) for value in inputs}
    expected = Fragment(_between(inputs, replacements), list(replacements))(known)
    known.update(zip(written, Fragment(nodes, written)(known) if nodes else [], strict=True))
    for value in written:
        value.shape, value.dtype = ir.Shape(known[value].shape), ir.DataType.from_numpy(known[value].dtype)
    error = max(relative_error(old, known[new]) for old, new in zip(expected, replacements.values(), strict=True))
    if error > EXACT:
        raise Declined(f"it would change the result by {error:.2g} (limit {EXACT:g})")
    return error


def _noise(value: ir.Value, random: np.random.Generator) -> Array:
    if value.dtype == ir.DataType.FLOAT:
        noise = random.random(dims(value), np.float32) * 3 - 1
        return np.maximum(noise, 0) if maker(value, "Relu") else noise  # attention divides by sums of these
    assert value.dtype is not None
    return random.integers(0, 2, dims(value)).astype(value.dtype.numpy())  # valid as indices and as masks


def _between(inputs: Collection[ir.Value], outputs: Iterable[ir.Value]) -> list[ir.Node]:
    """The nodes that compute the outputs from the inputs, makers before readers."""
    found: dict[ir.Node, None] = {}

    def visit(value: ir.Value) -> None:
        node = value.producer()
        if value in inputs or node in found:
            return
        if node is None:
            raise Declined("it would drop one of the block's inputs")
        for operand in operands(node):
            visit(operand)
        found[node] = None

    for output in outputs:
        visit(output)
    return list(found)
