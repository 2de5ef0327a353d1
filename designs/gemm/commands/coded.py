"""The commands of weights in 4 or 8 bits. `gemm/expand.h` runs them."""

from typing import NamedTuple


class Expand(NamedTuple):
    """Makes a sliver of each panel's 4- or 8-bit codes."""

    target: int
    codes: int
    parameters: int  # a plane of zero points, and then one for each part of the scales
    depth: int  # moves. How far along the chunk of K the codes are
    panels: int
    panel_bytes: int  # of codes, and in each plane
    plane_bytes: int
    nibbles: int


COMMANDS = (Expand,)
