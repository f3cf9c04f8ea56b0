"""Static graphs as `onnx_ir` models: reading, editing, building, running and measuring them."""
