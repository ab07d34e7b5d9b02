"""Networks as one small graph, with readers for Keras and ONNX and compiled kernels to evaluate it."""
