"""`edgesdk serve`: the detectors of a line behind HTTP. `docs/server.md` describes the interface."""
