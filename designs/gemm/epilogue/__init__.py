"""What a core does to its sums before they leave: post-ops, activations and requantising."""
