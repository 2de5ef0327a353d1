"""Matrix products and convolutions: from a description, through a tiling, to rounds of tiles."""
