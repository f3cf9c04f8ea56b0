"""What a rewrite is made of: the operators that end a block, and a function that builds the replacement."""

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import onnx_ir as ir

from edgesdk.converters.graph.builder import Builder


class Declined(Exception):
    """The block is one that the rule is for, but it must stay as it is. The message says why."""


Replacements = Mapping[ir.Value, ir.Value]
Replace = Callable[[Builder, ir.Node], ir.Value | Replacements | None]
Block = str | Callable[[ir.Node], str | None] | None


class Rule(NamedTuple):
    """`replace` takes the node that may end a block, and walks back from there.

    It returns what stands for that node's output, or a mapping where it replaces other values. It returns None for a
    block that is none of its business, and raises `Declined` for one that the user may expect to be rewritten.
    """

    name: str
    operators: tuple[str, ...]
    replace: Replace
    block: Block
    """The published block that the node ends, if any. One rule names each block, so that they can be counted."""


def rule(name: str, *operators: str, block: Block = None) -> Callable[[Replace], Rule]:
    return functools.partial(Rule, name, operators, block=block)
