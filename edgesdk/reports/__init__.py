"""The report: one self-contained HTML page, for a quality engineer to sign off."""
