"""Seeded damage to the files that we read. NPU_OPS_FUZZ_ROUNDS makes a run longer."""

import os
import random
import re

ROUNDS = int(os.environ.get("NPU_OPS_FUZZ_ROUNDS", "100"))

_TOKEN = re.compile(r'"[^"\n]*"|[%@]?[\w.]+')
_ODD_TOKENS = [
    *("0", "1", "2", "3", "7", "-1", "64", "65536", str(2**31), str(2**63 - 1), str(2**70), "1.5"),
    *("true", "null", "[]", "{}", '""', '"é\\n"', "index", "f32", "i1", "[" * 2000),
]


def damaged_texts(text):
    """Mostly with tokens swapped for their like, so that many get past the parser."""
    for seed in range(ROUNDS):
        rng, result = random.Random(seed), text
        for _ in range(rng.choice([1, 1, 2, 3])):
            result = _damage(rng, result)
        yield seed, result


def _damage(rng, text):
    lines, tokens = text.splitlines(keepends=True), list(_TOKEN.finditer(text))
    if not tokens:
        return text
    roll = rng.random()
    if roll < 0.03:
        return text[: rng.randrange(len(text))]
    if roll < 0.1:
        lost = rng.randrange(len(text))
        return text[:lost] + rng.choice(["", '"', "\\"]) + text[lost + 1 :]
    if roll < 0.25:
        lines[rng.randrange(len(lines))] = rng.choice(["", rng.choice(lines)])
        return "".join(lines)
    token = rng.choice(tokens)
    alike = [other[0] for other in tokens if _kind(other[0]) == _kind(token[0])]
    is_odd = rng.random() < (0.7 if token[0].isdigit() else 0.15)
    return (
        text[: token.start()] + rng.choice(_ODD_TOKENS if is_odd else alike) + text[token.end() :]
    )


def _kind(token):
    return token.isdigit() or (token[0] if token[0] in '"%@' else None)
