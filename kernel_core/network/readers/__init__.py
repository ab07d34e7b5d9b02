"""Readers that turn Keras and ONNX files into plain steps, and the rules that trace those steps into the graph."""
