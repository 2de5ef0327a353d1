"""Arithmetic on sizes."""

WORD_BYTES = 4


def ceildiv(amount: int, step: int) -> int:
    return -(-amount // step)


def round_up(amount: int, step: int) -> int:
    return ceildiv(amount, step) * step


def words_for(byte_count: int) -> int:
    return ceildiv(byte_count, WORD_BYTES)
