"""edgesdk's own FP32 back end for x86-64: it compiles a graph to steps, which the C in `csrc/engine` runs."""
