"""The chips as data: limits, DMA rules, number formats and the schedule type."""
