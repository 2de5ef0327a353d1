"""Reads what Peano has made: the size of a core's code, and the stack that each kernel needs."""

import math
from collections import defaultdict
from io import BytesIO
from pathlib import Path

from elftools.common.construct_utils import ULEB128
from elftools.elf.constants import P_FLAGS, SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.relocation import RelocationSection
from elftools.elf.sections import SymbolTableSection

# By mlir-aie's CompilerRtStackFrames.inc, no routine of Peano's libraries has a larger frame.
_ROUTINE_FRAME_BYTES = 128
# An entry of `.stack_sizes` is a function's address, and then its frame's size.
_ADDRESS_BYTES = 4


def code_bytes(core: Path) -> int:
    """How far a linked core's code reaches into program memory."""
    loaded = _read(core).iter_segments("PT_LOAD")
    code = (segment for segment in loaded if segment["p_flags"] & P_FLAGS.PF_X)
    return max((segment["p_paddr"] + segment["p_memsz"] for segment in code), default=0)


def stack_depths(kernels: Path) -> dict[str, float]:
    """For each function of an object, the bytes of stack that its deepest chain of calls needs.

    The object is compiled with `-ffunction-sections -fstack-size-section`, so a section stands for
    a function, and its relocations are its calls. A depth that is not known is infinite.
    """
    sections = list(_read(kernels).iter_sections())
    tables = (section for section in sections if isinstance(section, SymbolTableSection))
    symbols = [symbol for table in tables for symbol in table.iter_symbols()]
    code = {n for n, section in enumerate(sections) if section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR}
    frames: dict[int | str, int] = {"SHN_UNDEF": _ROUTINE_FRAME_BYTES}
    callees = defaultdict[int | str, set[int | str]](set)
    for section in sections:
        if section.name == ".stack_sizes":
            frames[section["sh_link"]] = ULEB128("frame").parse(section.data()[_ADDRESS_BYTES:])
        elif isinstance(section, RelocationSection):
            caller = section["sh_info"]
            named = (symbols[each["r_info_sym"]] for each in section.iter_relocations())
            # A reference to the function's own section is a branch, or else a call to itself.
            callees[caller] = {
                symbol["st_shndx"]
                for symbol in named
                if symbol["st_shndx"] in code - {caller}
                or (symbol["st_shndx"] == "SHN_UNDEF" and symbol.name)
                or symbol["st_info"]["type"] == "STT_FUNC"
            }

    def depth(function: int | str, callers: frozenset[int | str]) -> float:
        if function in callers or function not in frames:
            return math.inf
        below = (depth(callee, callers | {function}) for callee in callees[function])
        return frames[function] + max(below, default=0)

    functions = (symbol for symbol in symbols if symbol["st_info"]["type"] == "STT_FUNC")
    return {symbol.name: depth(symbol["st_shndx"], frozenset()) for symbol in functions}


def _read(path: Path) -> ELFFile:
    return ELFFile(BytesIO(path.read_bytes()))
