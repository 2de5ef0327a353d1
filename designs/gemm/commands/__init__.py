"""The commands that a core runs, in a module for each group.

Addresses count bytes in the core's memory. Where a field is said to move, `indexed` may tie it to
one of four indices, which loops advance.
"""
