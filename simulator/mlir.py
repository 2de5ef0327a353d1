"""MLIR's generic form, read with xDSL into plain data. No other module knows xDSL."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from xdsl import ir
from xdsl.context import Context
from xdsl.dialects import builtin
from xdsl.parser import Parser
from xdsl.utils.exceptions import DiagnosticException, ParseError

from npu_ops.hardware.errors import BuildError
from npu_ops.hardware.formats import DType, dtype_named

_DIMENSION = re.compile(r"<size = (\d+), stride = (\d+)>")
_INNERMOST_LIST = re.compile(r"\[([^\[\]]*)\]")
_STRAY_QUOTE = re.compile(r'//.*|"(?:[^"\\\n\v\f]|\\["nt\\]|\\[0-9A-Fa-f]{2})*+"|(")')
_ELEMENT = re.compile(r"(ui|[su]?i)(8|16|32|64)|bf16|f(16|32|64)")
_MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)

Dimensions = tuple[tuple[int, int], ...]  # size and stride in elements, outermost first


def unsupported(what: str) -> BuildError:
    return BuildError(f"the simulator does not support {what}")


@contextmanager
def refusing_malformed() -> Iterator[None]:
    """xDSL has no AIE dialect to verify ops with, so a reader may meet any shape or type."""
    try:
        yield
    except _MALFORMED as error:
        raise BuildError(
            f"the design is malformed ({error!r:.100}); aie-opt can say where"
        ) from error


class MemRef(NamedTuple):
    shape: tuple[int, ...]
    element: str

    @property
    def dtype(self) -> DType:
        if not _ELEMENT.fullmatch(self.element):
            raise unsupported(f"the element type {self.element}")
        kind, bits = self.element.rstrip("0123456789"), self.element.lstrip("bfisu")
        spelt = {"i": "int", "si": "int", "ui": "uint", "f": "float", "bf": "bfloat"}[kind]
        return dtype_named(spelt + bits)

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(eq=False)
class Value:
    type: MemRef | str

    @property
    def memref(self) -> MemRef:
        if not isinstance(self.type, MemRef):
            raise unsupported(f"{self.type} in place of a memref")
        return self.type


class Block(NamedTuple):
    arguments: list[Value]
    ops: list[Op]


@dataclass(eq=False)
class Op:
    name: str
    operands: list[Value]
    results: list[Value]
    attributes: dict[str, Any]  # properties too
    regions: list[Block]

    def __getitem__(self, attribute: str) -> Any:
        if attribute not in self.attributes:
            raise unsupported(f"{self.name} without {attribute}")
        return self.attributes[attribute]

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.attributes.get(attribute, default)

    def refuse(self, *attributes: str) -> None:
        for attribute in attributes:
            if self.get(attribute):
                raise unsupported(f"{attribute} on {self.name}")

    def walk(self) -> Iterator[Op]:
        yield self
        for region in self.regions:
            for op in region.ops:
                yield from op.walk()


def parse(text: str) -> Op:
    # xDSL takes time that is exponential in the length of a string that does not end.
    if any(_STRAY_QUOTE.findall(text)):
        raise _not_generic("a string does not end")
    context = Context(allow_unregistered=True)
    context.load_dialect(builtin.Builtin)
    try:
        return _Converter(context).op(Parser(context, text).parse_module())
    except (ParseError, DiagnosticException) as error:
        reason = str(getattr(error, "msg", error)).strip().partition("\n")[0]
        raise _not_generic(reason) from error


def _not_generic(reason: str) -> BuildError:
    return BuildError(
        f"the design is not MLIR in generic form ({reason}); "
        "aie-opt --mlir-print-op-generic converts it"
    )


class _Converter:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._values: dict[ir.SSAValue, Value] = {}

    def op(self, op: ir.Operation) -> Op:
        name = op.op_name.data if isinstance(op, builtin.UnregisteredOp) else op.name
        attributes = op.attributes | op.properties
        return Op(
            name,
            [self._value(operand) for operand in op.operands],
            [self._value(result) for result in op.results],
            {key: self._plain(attribute) for key, attribute in attributes.items()},
            [self._region(region) for region in op.regions],
        )

    def _region(self, region: ir.Region) -> Block:
        # Only a branch reaches a second block, and every branch is refused by name.
        arguments = region.first_block.args if region.first_block else ()
        ops = [self.op(op) for block in region.blocks for op in block.ops]
        return Block([self._value(argument) for argument in arguments], ops)

    def _value(self, value: ir.SSAValue) -> Value:
        if value not in self._values:
            is_memref = isinstance(value.type, builtin.MemRefType)
            self._values[value] = Value(self._plain(value.type) if is_memref else str(value.type))
        return self._values[value]

    def _plain(self, attribute: Any) -> Any:
        match attribute:
            case builtin.IntegerAttr() | builtin.FloatAttr():
                return attribute.value.data
            case builtin.StringAttr():
                return attribute.data
            case builtin.SymbolRefAttr():
                return attribute.root_reference.data
            case builtin.ArrayAttr():
                return [self._plain(item) for item in attribute.data]
            case builtin.DenseArrayBase():
                return list(attribute.iter_values())
            case builtin.DenseIntOrFPElementsAttr():
                return attribute.data.data
            case builtin.MemRefType() if _is_plain(attribute):
                return MemRef(attribute.get_shape(), str(attribute.element_type))
            case builtin.UnregisteredAttr():
                return self._aie_attribute(attribute.attr_name.data, attribute.value.data)
        return str(attribute)

    def _aie_attribute(self, name: str, body: str) -> Any:
        if name == "aie.objectfifo":
            return self._plain(Parser(self._context, body).parse_type())
        if name == "aie.bd_dim_layout_array":
            return _dimensions(body)
        if name == "aie.bd_dim_layout_array_array":
            return [_dimensions(one) for one in _INNERMOST_LIST.findall(body[1:-1])]
        return "" if body == "[]" else body


def _is_plain(memref: builtin.MemRefType[Any]) -> bool:
    return isinstance(memref.layout, builtin.NoneAttr) and min(memref.get_shape(), default=0) >= 0


def _dimensions(text: str) -> Dimensions:
    return tuple((int(size), int(stride)) for size, stride in _DIMENSION.findall(text))
