"""A device that executes an array program's MLIR and C++ cores on the host, strictly."""
