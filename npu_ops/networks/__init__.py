"""What the PyTorch and ONNX adapters share: fusion, prepared weights, placement and its report."""
