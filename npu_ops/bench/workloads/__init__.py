"""Each module lists one operator's workloads as `WORKLOADS`."""
