"""The public operator functions, and the checks that they share."""
