"""Plumbing that knows nothing of detectors: files, threads, clocks and facts about the machine."""
