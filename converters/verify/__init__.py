"""Comparing a bundle with the model that it came from, and finding the cause of a difference."""
