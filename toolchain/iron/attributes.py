"""The AIE dialect's types and properties, as xDSL attributes."""

from collections.abc import Iterable, Sequence
from functools import cache

from xdsl.dialects import builtin
from xdsl.dialects.builtin import ArrayAttr, IntegerAttr, StringAttr, SymbolRefAttr
from xdsl.ir import Attribute

from npu_ops.hardware.formats import BF16, F32, I8, I16, I32, U8, U16, U32, DType
from npu_ops.toolchain.iron.arrays import ArrayType
from npu_ops.toolchain.iron.fifos import Dims, Link, ObjectFifo
from npu_ops.toolchain.iron.workers import Buffer, Kernel

INDEX = builtin.IndexType()

_ELEMENTS: dict[DType, builtin.IntegerType | builtin.AnyFloat] = {
    **{t: builtin.IntegerType(8 * t.itemsize) for t in (I8, I16, I32)},
    **{t: builtin.IntegerType(8 * t.itemsize, builtin.Signedness.UNSIGNED) for t in (U8, U16, U32)},
    BF16: builtin.BFloat16Type(),
    F32: builtin.Float32Type(),
}

op_class = cache(builtin.UnregisteredOp.with_name)


@cache
def int32(number: int) -> Attribute:
    return IntegerAttr(int(number), builtin.i32)


def flag(value: bool) -> Attribute:
    return builtin.BoolAttr.from_bool(value)


def dense(element: builtin.IntegerType, numbers: Sequence[int]) -> Attribute:
    return builtin.DenseArrayBase.from_list(element, [int(number) for number in numbers])


@cache
def mlir_type(array: ArrayType) -> Attribute:
    element = _ELEMENTS[array.dtype]
    return builtin.MemRefType(element, array.shape) if array.shape else element


@cache
def aie_type(name: str, memref: Attribute) -> Attribute:
    kind = builtin.UnregisteredAttr.with_name_and_type(f"aie.{name}", True)
    return kind(f"aie.{name}", True, False, str(memref))


def of_fifo(fifo: ObjectFifo) -> dict[str, Attribute]:
    producer, *consumers = fifo.handles
    depths = [int32(handle.depth) for handle in fifo.handles]
    from_stream = _listed(_layout(()) for _ in consumers)
    properties = {
        "dimensionsFromStreamPerConsumer": _opaque("bd_dim_layout_array_array", from_stream),
        "dimensionsToStream": _opaque("bd_dim_layout_array", _layout(fifo.dims_to_stream)),
        "disable_synchronization": flag(False),
        "elemNumber": depths[0] if len(set(depths)) == 1 else ArrayAttr(depths),
        "elemType": aie_type("objectfifo", mlir_type(fifo.array)),
        "plio": flag(False),
        "sym_name": StringAttr(fifo.name),
        "via_DMA": flag(False),
    }
    if producer.channel is not None:
        properties["prod_dma_channel"] = int32(producer.channel)
    if any(consumer.channel is not None for consumer in consumers):
        channels = [-1 if consumer.channel is None else consumer.channel for consumer in consumers]
        properties["cons_dma_channels"] = dense(builtin.i32, channels)
    return properties


def of_link(link: Link) -> dict[str, Attribute]:
    return {
        "fifoIns": ArrayAttr([SymbolRefAttr(link.source.fifo.name)]),
        "fifoOuts": ArrayAttr([SymbolRefAttr(link.target.fifo.name)]),
        "src_offsets": ArrayAttr([]),
        "dst_offsets": ArrayAttr([IntegerAttr(0, builtin.i64)]),
    }


def of_buffer(buffer: Buffer) -> dict[str, Attribute]:
    return {"aligned": flag(True), "sym_name": StringAttr(buffer.name)}


def of_kernel(kernel: Kernel) -> dict[str, Attribute]:
    parameters = [mlir_type(parameter) for parameter in kernel.parameters]
    return {
        "function_type": builtin.FunctionType.from_lists(parameters, []),
        "sym_name": StringAttr(kernel.name),
        "sym_visibility": StringAttr("private"),
    }


def _opaque(name: str, body: str) -> Attribute:
    kind = builtin.UnregisteredAttr.with_name_and_type(f"aie.{name}", False)
    return kind(f"aie.{name}", False, True, body)


def _layout(dims: Dims) -> str:
    return _listed(f"<size = {size}, stride = {stride}>" for size, stride in dims)


def _listed(items: Iterable[str]) -> str:
    return f"[{', '.join(items)}]"
