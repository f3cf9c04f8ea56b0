"""`edgesdk serve`: a `Detector` behind HTTP. `docs/server.md` describes the interface."""
