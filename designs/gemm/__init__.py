"""Matrix products and convolutions, on every core of the array."""
