"""The cost model: how long the chip would take, worked out from what the simulator executes."""
