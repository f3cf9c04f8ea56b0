"""Removing the channels that one product does not need. `docs/pruning.md` describes it. It needs torch."""
