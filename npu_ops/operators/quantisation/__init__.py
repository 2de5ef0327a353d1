"""Quantised tensors, and the operators' meaning for them."""
