"""Shell scripts in place of tools. They compile nothing, and what they write could never run."""

import struct

_IDENTITY = b"\x7fELF\x01\x01\x01".ljust(16, b"\0")
_HEADER_BYTES, _AI_ENGINE = 52, 264


def write_tool(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def core_elf(code_bytes):
    """An ELF32 file whose one segment is that many zeros of code."""
    segment_bytes = 32
    fields = 2, _AI_ENGINE, 1, 0, _HEADER_BYTES, 0, 0, _HEADER_BYTES, segment_bytes, 1, 40, 0, 0
    segment = 1, _HEADER_BYTES + segment_bytes, 0, 0, code_bytes, code_bytes, 5, 4
    return _IDENTITY + struct.pack("<HHIIIIIHHHHHH8I", *fields, *segment) + bytes(code_bytes)


def kernels_object(frames):
    """An ELF32 object of functions that call nothing. A frame of None has no recorded size."""
    names = b"\0.stack_sizes\0"
    symbols, sections = bytes(16), []  # each section's name, type, flags, link, entry size and data
    for name, frame in frames.items():
        code = 3 + len(sections)
        symbols += struct.pack("<IIIBBH", len(names), 0, 16, 0x12, 0, code)
        names += name.encode() + b"\0"
        sections.append((0, 1, 6, 0, 0, bytes(16)))
        if frame is not None:
            leb128 = bytes([frame & 127 | 128, frame >> 7 & 127 | 128, frame >> 14])
            sections.append((1, 1, 0, code, 0, bytes(4) + leb128))
    body, table = b"", bytes(40)
    for name, kind, flags, link, entry, data in [
        (0, 3, 0, 0, 0, names),
        (0, 2, 0, 1, 16, symbols),
        *sections,
    ]:
        place = _HEADER_BYTES + len(body), len(data)
        table += struct.pack("<10I", name, kind, flags, 0, *place, link, 0, 1, entry)
        body += data
    tables = 0, _HEADER_BYTES + len(body), 0, _HEADER_BYTES, 0, 0, 40, len(table) // 40, 1
    return _IDENTITY + struct.pack("<HHIIIIIHHHHHH", 1, _AI_ENGINE, 1, 0, *tables) + body + table


def write_peano(folder, code_bytes=2048):
    """Each tool copies a file to its `-o` path: `kernels.o` for clang++, and else `core.elf`.

    clang++ notes its arguments. For the last of them that names a folder here, such as `-Os`, it
    first takes over the files in that folder, so that a test can say what an option changes.
    """
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "core.elf").write_bytes(core_elf(code_bytes))
    (folder / "kernels.o").write_bytes(kernels_object({}))
    copy = 'while [ $# -gt 0 ]; do [ "$1" = -o ] && exec cp "{}" "$2"; shift; done'
    for tool in ("clang", "llc", "opt"):
        write_tool(folder / "bin" / tool, copy.format(folder / "core.elf"))
    compiler = f"""
[ "$1" = --version ] && exec echo "stand-in Peano c9c5ecb7"
echo "$@" >> "{folder}/calls"
for option; do [ -d "{folder}/$option" ] && cp "{folder}/$option"/* "{folder}"; done
{copy.format(folder / "kernels.o")}"""
    write_tool(folder / "bin" / "clang++", compiler)
    return folder


def write_mlir_aie(root):
    """Laid out as the wheel is, with Peano inside it."""
    (root / "python/aie/iron").mkdir(parents=True)
    (root / "python/aie/__init__.py").touch()
    (root / "python/aie/_version.py").write_text('__version__ = "1.4.2"\n')
    write_aiecc(root)
    write_peano(root / "peano")
    write_tool(root / "peano/bin/xclbinutil", "")
    return root


def write_aiecc(root, first=""):
    """It runs `first`. Its xclbin is the text of its level and its MLIR."""
    body = f"""
[ "$1" = --version ] && exec echo "stand-in aiecc"
[ "$1" = --help ] && exec echo "  --alloc-scheme=<string>"
echo "$@" >> "$0.calls"
pwd > "$0.folder"
{first}
for option; do case $option in
  --xclbin-name=*|--pdi-name=*) {{ echo "$2"; cat "$1"; }} > "${{option#*=}}";;
  --peano=*) cp "${{option#*=}}/core.elf" elfs_main_core_0_2.elf;;
esac; done"""
    write_tool(root / "bin/aiecc", body)
