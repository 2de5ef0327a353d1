"""Reads as much of LLVM's textual IR as the cost model needs."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

_NAME = r'(?:[-\w.$]+|"[^"]*")'
_LOCAL = re.compile(f"%{_NAME}")
_DEFINE = re.compile(rf"define (?P<linkage>.*?)@(?P<name>{_NAME})\((?P<parameters>.*)\)")
_LABEL = re.compile(rf"({_NAME}):")
_STATEMENT = re.compile(rf"\s+(?:(%{_NAME}) = )?(?:(?:must|no)?tail )?(\w+) ?(.*)", re.DOTALL)
_ATTACHMENT = re.compile(r", !([\w.]+) (!\d+)")
_CALLEE = re.compile(rf"@({_NAME})\(")
_TARGET = re.compile(rf"label (%{_NAME})")
_INCOMING = re.compile(rf"\[ (.*?), (%{_NAME}) \]")
_TYPE = re.compile(r"<(\d+) x (\w+)>|(?<![\w%.@])(i\d+|float|double|ptr)\b")
_METADATA = re.compile(r"(!\d+) = (?:distinct )?(.*)")
_SCALAR_BITS = {"float": 32, "double": 64, "ptr": 32}
CASTS = frozenset({"bitcast", "trunc", "zext", "sext", "ptrtoint", "ptrtoaddr", "inttoptr"})


def split_commas(text: str) -> list[str]:
    """At the commas that no bracket encloses, up to the bracket that closes the list."""
    pieces: list[str] = []
    depth = start = 0
    for found in re.finditer(r"[(\[{<,>}\])]", text):
        depth += (found[0] in "([{<") - (found[0] in ")]}>")
        if depth < 0:
            return [*pieces, text[start : found.start()].strip()]
        if depth == 0 and found[0] == ",":
            pieces.append(text[start : found.start()].strip())
            start = found.end()
    return [*pieces, text[start:].strip()]


def bits_of(piece: str) -> int:
    """Of the first type in a piece of text."""
    found = _TYPE.search(piece)
    if found is None:
        return 0
    element = found[2] or found[3]
    return int(found[1] or 1) * (_SCALAR_BITS.get(element) or int(element.lstrip("ibfloath") or 16))


def value_of(piece: str) -> str:
    return piece.rpartition(" ")[2]


def integer(value: str) -> int | None:
    return int(value) if value.lstrip("-").isdigit() else None


@dataclass(eq=False)
class Statement:
    line_number: int
    block: "Block"
    result: str | None
    opcode: str
    text: str  # what follows the opcode, without metadata
    attached: dict[str, str]

    @cached_property
    def callee(self) -> str:
        found = _CALLEE.search(self.text) if self.opcode == "call" else None
        return found[1] if found else ""

    @cached_property
    def pieces(self) -> list[str]:
        """Its operands, each with its type."""
        if self.callee:
            return split_commas(self.text.partition(f"@{self.callee}(")[2])
        return split_commas(self.text.rpartition(" to ")[0] if self.opcode in CASTS else self.text)

    @cached_property
    def values(self) -> list[str]:
        return [value_of(piece) for piece in self.pieces]

    @cached_property
    def uses(self) -> list[str]:
        return [name for name in _LOCAL.findall(self.text) if name in self.block.function.defined]

    @cached_property
    def incoming(self) -> dict[str, str]:
        """Of a phi: the value from each block."""
        return {label: value for value, label in _INCOMING.findall(self.text)}

    @cached_property
    def bits(self) -> int:
        """Of its result, or of what it stores."""
        if self.opcode in CASTS:
            return bits_of(self.text.rpartition(" to ")[2])
        if self.opcode == "shufflevector":
            elements_in, elements_out = (int(self.pieces[i][1:].split()[0]) for i in (0, 2))
            return bits_of(self.text) // elements_in * elements_out
        if self.opcode in ("getelementptr", "alloca", "icmp", "fcmp", "extractelement"):
            return 32
        if self.callee:
            return bits_of(self.text.partition("@")[0])
        return bits_of(self.pieces[self.opcode == "select"])


@dataclass(eq=False)
class Block:
    function: "Function"
    label: str
    statements: list[Statement] = field(default_factory=list)

    @cached_property
    def successors(self) -> list["Block"]:
        return [self.function.blocks[label] for label in _TARGET.findall(self.statements[-1].text)]


@dataclass(eq=False)
class Function:
    name: str
    is_entry: bool  # extern "C", so that a worker can call it
    restricted: frozenset[str]  # the parameters that alias nothing
    metadata: "Metadata"
    blocks: dict[str, Block] = field(default_factory=dict)
    defined: dict[str, Statement] = field(default_factory=dict)

    def statements(self) -> Iterator[Statement]:
        return (statement for block in self.blocks.values() for statement in block.statements)

    @cached_property
    def users(self) -> dict[str | None, list[Statement]]:
        users = defaultdict[str | None, list[Statement]](list)
        for statement in self.statements():
            for name in statement.uses:
                users[name].append(statement)
        return users

    @cached_property
    def predecessors(self) -> dict[Block, list[Block]]:
        """One for each edge, so a block can appear twice."""
        edges = defaultdict[Block, list[Block]](list)
        for block in self.blocks.values():
            for successor in block.successors:
                edges[successor].append(block)
        return edges


class Metadata(dict[str, str]):
    def items_of(self, node: str | None) -> list[str]:
        text = self.get(node or "", "")
        return split_commas(text[2:]) if text.startswith("!{") else []

    def field(self, node: str | None, name: str) -> str | None:
        found = re.search(rf'\b{name}: ("[^"]*"|[^,)]*)', self.get(node or "", ""))
        return found[1].strip('"') if found else None


def read_metadata(lines: list[str]) -> Metadata:
    return Metadata({found[1]: found[2] for found in map(_METADATA.match, lines) if found})


def read_functions(lines: list[str]) -> dict[str, Function]:
    metadata, functions = read_metadata(lines), {}
    numbered = iter(enumerate(lines))
    for _, line in numbered:
        if header := _DEFINE.match(line):
            parameters = split_commas(header["parameters"])
            function = functions[header["name"]] = Function(
                header["name"],
                not re.search("internal|linkonce", header["linkage"])
                and not header["name"].startswith(("_Z", "npu_sim_")),
                frozenset(value_of(each) for each in parameters if " noalias " in each),
                metadata,
            )
            _read_body(function, numbered)
    return functions


def _read_body(function: Function, numbered: Iterator[tuple[int, str]]) -> None:
    for number, line in numbered:
        if line == "}":
            return
        if label := _LABEL.match(line):
            block = function.blocks[f"%{label[1]}"] = Block(function, f"%{label[1]}")
            continue
        while line.lstrip().startswith("switch ") and "]" not in line:
            line += next(numbered)[1]
        if found := _STATEMENT.match(line):
            text, attached = _ATTACHMENT.sub("", found[3]), dict(_ATTACHMENT.findall(found[3]))
            statement = Statement(number, block, found[1], found[2], text, attached)
            block.statements.append(statement)
            if statement.result:
                function.defined[statement.result] = statement
