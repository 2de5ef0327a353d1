"""What stands between a user's call and its operator: tracing, replays and PyTorch's tensors."""
