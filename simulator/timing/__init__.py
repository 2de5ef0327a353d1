"""The timed mode: the array around the cores, whose own cycles come from `cost`."""
