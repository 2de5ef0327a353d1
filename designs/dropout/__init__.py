"""Grid dropout: one array program that copies images, reorders them and fills boxes."""
