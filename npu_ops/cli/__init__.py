"""The `npu-ops` command."""
