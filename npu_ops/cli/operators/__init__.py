"""One module per operator. Each defines `CALLS`: functions from options to a `Call`."""
