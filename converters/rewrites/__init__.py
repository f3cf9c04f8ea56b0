"""Exact graph rewrites. They match structure, never names. `docs/rewrites.md` lists them."""

import onnx_ir as ir

from edgesdk.bundle.findings import Rewrite
from edgesdk.converters.rewrites.blur import blur_as_products
from edgesdk.converters.rewrites.channel_order import fold_channel_order
from edgesdk.converters.rewrites.driver import apply_rules
from edgesdk.converters.rewrites.dynamic_convolution import dynamic_convolution, one_hot
from edgesdk.converters.rewrites.folds import fold_after, fold_before
from edgesdk.converters.rewrites.linear_attention import linear_attention
from edgesdk.converters.rewrites.permuted_linear import permuted_linear
from edgesdk.converters.rewrites.pools import chain_pools, pool_as_reduction
from edgesdk.converters.rewrites.repconv import repconv
from edgesdk.converters.rewrites.space_to_depth import fold_space_to_depth
from edgesdk.converters.rewrites.split_weights import split_weights
from edgesdk.converters.rewrites.sum_of_squares import sum_of_squares
from edgesdk.converters.rewrites.upsample import convolve_before_upsampling

STAGES = (
    (permuted_linear, sum_of_squares, pool_as_reduction, chain_pools, dynamic_convolution, one_hot, blur_as_products),
    # Folds come before the rules that take a convolution apart, and would hide it from them.
    (fold_after, repconv, fold_before),
    (fold_space_to_depth, convolve_before_upsampling, split_weights),
    (linear_attention, fold_channel_order, fold_before),
)


def rewrite_graph(model: ir.Model) -> tuple[ir.Model, list[Rewrite]]:
    """The rewritten graph, and what was done to it or declined."""
    return apply_rules(model, STAGES)
