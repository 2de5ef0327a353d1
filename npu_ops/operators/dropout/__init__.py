"""Grid dropout."""
