"""Arithmetic on sizes."""

import math

WORD_BYTES = 4


def ceildiv(amount: int, step: int) -> int:
    return -(-amount // step)


def round_up(amount: int, step: int) -> int:
    return ceildiv(amount, step) * step


def words_for(byte_count: int) -> int:
    return -(-byte_count // WORD_BYTES)


def fewest_in_whole_words(item_bytes: int) -> int:
    """The least count of such items that ends on a word."""
    return WORD_BYTES // math.gcd(WORD_BYTES, item_bytes)


def pieces(total: int, size: int) -> list[range]:
    """`range(total)`, cut into ranges of that size and a shorter last one."""
    return [range(first, min(first + size, total)) for first in range(0, total, size)]
