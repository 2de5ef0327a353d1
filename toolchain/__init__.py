"""From an IRON design to MLIR and on to an xclbin."""
