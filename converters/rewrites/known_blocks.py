"""Naming the published block that a rewrite has met. One rule names each block, so that they can be counted."""

import onnx_ir as ir

from edgesdk.converters.graph.nodes import attribute, operands, source

_BY_RULE = {
    "fold_space_to_depth": "SPD-Conv or Focus",
    "linear_attention": "EfficientViT attention",
    "sum_of_squares": "SimAM",
    "dynamic_convolution": "DRConv",
    "repconv": "RepConv",
}


def known_block(rule: str, node: ir.Node) -> str | None:
    """`rule` is the name of the rule's function, and `node` the one that it was tried on."""
    return "gnConv" if rule == "split_weights" and _is_gnconv_split(node) else _BY_RULE.get(rule)


def _is_gnconv_split(node: ir.Node) -> bool:
    """gnConv splits the result of a depthwise convolution, and multiplies each part by another map."""
    writer = source(node).producer()
    while writer and writer.op_type in ("Mul", "Add", "BatchNormalization") and len(operands(writer)) == 1:
        writer = operands(writer)[0].producer()
    is_depthwise = writer is not None and writer.op_type == "Conv" and attribute(writer, "group", 1) > 1
    readers = (reader for part in node.outputs for reader in part.consumers())
    return bool(is_depthwise) and any(reader.op_type == "Mul" and len(set(operands(reader))) == 2 for reader in readers)
