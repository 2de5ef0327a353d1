"""Matrix products, and what convolution shares with them."""
