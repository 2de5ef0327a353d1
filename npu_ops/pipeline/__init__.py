"""The one way from operator calls to runs: graph, lower, order, place, link, then bind and submit.

Everything before binding is pure, and is cached by the shapes and layouts of a graph's inputs.
"""
