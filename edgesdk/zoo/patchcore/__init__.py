"""Learning what good parts look like, with no labels. `docs/anomaly.md` describes it."""
