"""Shell scripts in place of tools. They compile nothing, and what they write could never run."""

import struct


def write_tool(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def core_elf(code_bytes):
    """An ELF32 file whose one segment is that many zeros of code."""
    header_bytes, segment_bytes, ai_engine = 52, 32, 264
    identity = b"\x7fELF\x01\x01\x01".ljust(16, b"\0")
    fields = 2, ai_engine, 1, 0, header_bytes, 0, 0, header_bytes, segment_bytes, 1, 40, 0, 0
    segment = 1, header_bytes + segment_bytes, 0, 0, code_bytes, code_bytes, 5, 4
    return identity + struct.pack("<HHIIIIIHHHHHH8I", *fields, *segment) + bytes(code_bytes)


def write_peano(folder, code_bytes=2048):
    """Each tool copies `core.elf` to its `-o` path. `clang++` also notes its arguments."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "core.elf").write_bytes(core_elf(code_bytes))
    copy = f'while [ $# -gt 0 ]; do [ "$1" = -o ] && exec cp "{folder}/core.elf" "$2"; shift; done'
    for tool in ("clang", "llc", "opt"):
        write_tool(folder / "bin" / tool, copy)
    version = '[ "$1" = --version ] && exec echo "stand-in Peano"'
    write_tool(folder / "bin" / "clang++", f'{version}\necho "$@" >> "{folder}/calls"\n{copy}')
    return folder
