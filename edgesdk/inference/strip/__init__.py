"""Endless material, which a line-scan camera delivers in chunks of rows."""
