"""Networks, the classifier around them, prediction, and ONNX export."""
