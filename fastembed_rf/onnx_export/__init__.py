"""A fitted model as an ONNX graph of standard operators. Only exporting imports onnx."""
