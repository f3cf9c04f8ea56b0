"""edgesdk's own back end for CPUs: it compiles an FP32 or INT8 graph to steps, which `csrc/engine` runs."""
