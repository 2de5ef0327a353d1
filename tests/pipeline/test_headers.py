"""A header's words in Python are the fields of its generated struct in C++."""

import os
import subprocess
from collections.abc import Sequence
from enum import IntEnum
from typing import Annotated, NamedTuple

from npu_ops.designs.headers import Unsigned, declarations, word_count, words


class Kind(IntEnum):
    PLAIN = 0
    EVERY_OTHER = 5


class Tile(NamedTuple):
    rows: int
    kind: Kind


class Header(NamedTuple):
    last: bool
    masks: Annotated[Sequence[Unsigned], 2]
    tiles: Annotated[Sequence[Tile], 2]
    shift: int


def test_a_core_reads_what_the_host_wrote(tmp_path):
    header = Header(True, (1, 2**32 - 1), [Tile(3, Kind.PLAIN), Tile(4, Kind.EVERY_OTHER)], -7)
    listed = ", ".join(f"{word % 2**32}u" for word in words(header))
    (tmp_path / "core.cc").write_text(f"""
        #include <stdint.h>
        TYPES
        static_assert(sizeof(Header) == {4 * word_count(Header)});
        constexpr uint32_t kWords[] = {{{listed}}};
        constexpr Header kHeader = __builtin_bit_cast(Header, kWords);
        static_assert(kHeader.last && kHeader.masks[1] > 1 && kHeader.shift == -7);
        static_assert(kHeader.tiles[1].rows == 4 && kHeader.tiles[1].kind == Kind::kEveryOther);
    """)
    flags = ["-std=c++20", "-fsyntax-only", f"-DTYPES={declarations(Kind, Tile, Header)}"]
    subprocess.run([os.environ.get("CXX", "c++"), *flags, tmp_path / "core.cc"], check=True)
