"""ScatterND."""
