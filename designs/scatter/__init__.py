"""ScatterND: the host groups the indices, and the lanes reduce the updates into the table."""
