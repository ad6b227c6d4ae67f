"""The PyTorch networks, their pretrained weights, and their conversion to ONNX."""
