"""Writes a design as MLIR, op for op as mlir-aie 1.4.2 does.

xDSL has no AIE dialect, so every op is made by name and printed in the generic form.
"""

import io
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from xdsl.dialects import builtin
from xdsl.dialects.builtin import IntegerAttr, StringAttr, SymbolRefAttr, i32, i64
from xdsl.ir import Attribute, Block, Operation, Region
from xdsl.printer import Printer

from npu_ops.hardware.dma import CORE_TILE, MEM_TILE, SHIM_TILE
from npu_ops.hardware.errors import HardwareRuleError
from npu_ops.toolchain.iron import attributes
from npu_ops.toolchain.iron.arrays import TensorAccessPattern
from npu_ops.toolchain.iron.attributes import INDEX, flag, int32, mlir_type
from npu_ops.toolchain.iron.fifos import Link, ObjectFifo, ObjectFifoHandle
from npu_ops.toolchain.iron.graph import Graph
from npu_ops.toolchain.iron.tiles import Endpoint
from npu_ops.toolchain.iron.tracing import Value, writer
from npu_ops.toolchain.iron.workers import Buffer, Kernel, Worker

# The enums AIEDevice and AIETileType.
_DEVICES = {"npu1": 4, "npu2": 8}
_TILE_TYPES = {CORE_TILE: 0, MEM_TILE: 1, SHIM_TILE: 2}


class ModuleWriter:
    def __init__(self) -> None:
        self._block = Block()
        self._tiles: dict[Endpoint, Value] = {}
        self._buffers: dict[Buffer, Value] = {}
        self._kernels: set[Kernel] = set()
        self._held: list[object] = []  # the arguments of the worker being traced

    def write(self, graph: Graph) -> str:
        token = writer.set(self)
        try:
            with self._region() as device:
                self._device(graph)
        finally:
            writer.reset(token)
        properties = {"device": int32(_DEVICES[graph.chip.name]), "sym_name": StringAttr("main")}
        self._op("aie.device", properties=properties, region=device)
        text = io.StringIO()
        Printer(text, print_generic_format=True).print_op(builtin.ModuleOp(Region(self._block)))
        return text.getvalue() + "\n"

    def declared(self, buffer: Buffer) -> Value:
        self._check_held(buffer, f"buffer {buffer.name}")
        return self._buffers[buffer]

    @contextmanager
    def loop(self, stop: int | Value) -> Iterator[None]:
        bounds = [self._index(bound) for bound in (0, stop, 1)]
        with self._region([INDEX]) as body:
            yield
            self._op("scf.yield")
        self._op("scf.for", bounds, region=body)

    @contextmanager
    def branch(self, value: Value) -> Iterator[None]:
        kind = value.ssa.type
        assert isinstance(kind, builtin.IntegerType)
        not_equal = {"predicate": builtin.IntegerAttr(1, builtin.i64)}
        condition = self._value(
            "arith.cmpi", builtin.i1, [value, self._constant(0, kind)], not_equal
        )
        with self._region() as body:
            yield
            self._op("scf.yield")
        self._op("scf.if", [condition], region=body).add_region(Region())

    def load(self, buffer: Buffer, index: int) -> Value:
        element = mlir_type(buffer.array._replace(shape=()))
        return self._value("memref.load", element, [self.declared(buffer), self._index(index)])

    def acquire(self, handle: ObjectFifoHandle) -> Value:
        memref = mlir_type(handle.fifo.array)
        view_type = attributes.aie_type("objectfifosubview", memref)
        view = self._value("aie.objectfifo.acquire", view_type, [], self._access(handle))
        return self._value("aie.objectfifo.subview.access", memref, [view], {"index": int32(0)})

    def release(self, handle: ObjectFifoHandle) -> None:
        self._op("aie.objectfifo.release", properties=self._access(handle))

    def call(self, kernel: Kernel, arguments: Sequence[int | Value]) -> None:
        self._check_held(kernel, f"kernel {kernel.name}")
        wanted = [mlir_type(parameter) for parameter in kernel.parameters]
        operands = [
            self._constant(argument, kind)
            if isinstance(argument, int) and isinstance(kind, builtin.IntegerType)
            else argument
            for argument, kind in zip(arguments, wanted, strict=False)
        ]
        values = [operand for operand in operands if isinstance(operand, Value)]
        if len(arguments) != len(wanted) or [value.ssa.type for value in values] != wanted:
            given = (a.ssa.type if isinstance(a, Value) else a for a in arguments)
            raise HardwareRuleError(
                f"kernel {kernel.name} takes ({', '.join(map(str, wanted))}), "
                f"and is given ({', '.join(map(str, given))})"
            )
        self._op("func.call", values, {"callee": SymbolRefAttr(kernel.name)})

    def start_task(
        self, handle: ObjectFifoHandle, data: Value, tap: TensorAccessPattern, wait: bool
    ) -> Value:
        descriptor = {
            "burst_length": int32(0),
            "operandSegmentSizes": attributes.dense(i32, [1, 0, 0, 0, 0]),
            "static_len": int32(math.prod(tap.sizes[1:])),
            "static_offset": int32(tap.offset),
            "static_sizes": attributes.dense(i64, tap.sizes),
            "static_strides": attributes.dense(i64, tap.strides),
        }
        with self._region() as body:
            self._op("aie.dma_bd", [data], descriptor)
            self._op("aie.end")
        properties = {
            "alloc": SymbolRefAttr(handle.fifo.name),
            "issue_token": flag(wait),
            "repeat_count": int32(tap.sizes[0] - 1),
        }
        task = self._value("aiex.dma_configure_task_for", INDEX, [], properties, body)
        self._op("aiex.dma_start_task", [task])
        return task

    def finish_tasks(self, awaited: Sequence[Value], freed: Sequence[Value]) -> None:
        for task in awaited:
            self._op("aiex.dma_await_task", [task])
        for task in freed:
            self._op("aiex.dma_free_task", [task])

    def _device(self, graph: Graph) -> None:
        for endpoint in graph.endpoints:
            self._tile(endpoint)
        for item in graph.dataflow:
            if isinstance(item, Link):
                self._op("aie.objectfifo.link", properties=attributes.of_link(item))
            else:
                self._fifo(item)
        for worker in graph.workers:
            for argument in worker.arguments:
                self._declare(argument, worker)
        for worker in graph.workers:
            self._core(worker)
        with self._region([mlir_type(array) for array in graph.runtime.host_buffers]) as body:
            graph.runtime.trace([Value(argument) for argument in body.block.args])
        self._op("aie.runtime_sequence", [], {"sym_name": StringAttr("sequence")}, body)
        self._op("aie.end")

    def _tile(self, endpoint: Endpoint) -> None:
        properties = {
            "col": int32(endpoint.tile.col),
            "row": int32(endpoint.tile.row),
            "tile_type": int32(_TILE_TYPES[endpoint.kind]),
        }
        self._tiles[endpoint] = self._value("aie.logical_tile", INDEX, [], properties)

    def _fifo(self, fifo: ObjectFifo) -> None:
        tiles = [self._tiles[handle.endpoint] for handle in fifo.handles]
        self._op("aie.objectfifo", tiles, attributes.of_fifo(fifo))

    def _declare(self, argument: object, worker: Worker) -> None:
        if isinstance(argument, Buffer) and argument not in self._buffers:
            memref, properties = mlir_type(argument.array), attributes.of_buffer(argument)
            tiles = [self._tiles[worker]]
            self._buffers[argument] = self._value("aie.buffer", memref, tiles, properties)
        elif isinstance(argument, Kernel) and argument not in self._kernels:
            self._kernels.add(argument)
            function = self._op("func.func", [], attributes.of_kernel(argument), Region())
            function.attributes["link_with"] = StringAttr(argument.object_file_name)

    def _core(self, worker: Worker) -> None:
        self._held = worker.arguments
        with self._region() as body:
            with self.loop(sys.maxsize):
                worker.core_fn(*worker.fn_args)
            self._op("aie.end")
        properties = {"stack_size": int32(worker.stack_size)}
        self._value("aie.core", INDEX, [self._tiles[worker]], properties, body)

    def _check_held(self, item: object, name: str) -> None:
        if not any(item is held for held in self._held):
            raise HardwareRuleError(f"a worker uses {name}, which is not among its arguments")

    def _access(self, handle: ObjectFifoHandle) -> dict[str, Attribute]:
        self._check_held(handle, f"an end of {handle.fifo}")
        return {
            "objFifo_name": SymbolRefAttr(handle.fifo.name),
            "port": int32(0 if handle.produces else 1),
            "size": int32(1),
        }

    def _index(self, number: int | Value) -> Value:
        if isinstance(number, Value):
            return self._value("arith.index_cast", INDEX, [number])
        return self._constant(int(number), INDEX)

    def _constant(self, number: int, kind: builtin.IntegerType | builtin.IndexType) -> Value:
        return self._value("arith.constant", kind, [], {"value": IntegerAttr(number, kind)})

    @contextmanager
    def _region(self, argument_types: Sequence[Attribute] = ()) -> Iterator[Region]:
        outer, self._block = self._block, Block(arg_types=argument_types)
        yield Region(self._block)
        self._block = outer

    def _value(
        self,
        name: str,
        result_type: Attribute,
        operands: Sequence[Value],
        properties: Mapping[str, Attribute] | None = None,
        region: Region | None = None,
    ) -> Value:
        return Value(self._op(name, operands, properties, region, [result_type]).results[0])

    def _op(
        self,
        name: str,
        operands: Sequence[Value] = (),
        properties: Mapping[str, Attribute] | None = None,
        region: Region | None = None,
        result_types: Sequence[Attribute] = (),
    ) -> Operation:
        op = attributes.op_class(name).create(
            operands=[operand.ssa for operand in operands],
            result_types=result_types,
            properties=dict(sorted((properties or {}).items())),
            regions=[] if region is None else [region],
        )
        self._block.add_op(op)
        return op
