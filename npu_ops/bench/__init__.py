"""What `npu-ops bench` runs, and how it judges the times."""
