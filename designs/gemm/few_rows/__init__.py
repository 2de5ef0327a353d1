"""Products of a few rows and a packed weight, which is what decoding a token is."""
