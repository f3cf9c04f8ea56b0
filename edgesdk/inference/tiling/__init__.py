"""Inspecting a large frame in overlapping tiles. `docs/tiling.md` describes the rules."""
