"""Writes small designs straight as generic MLIR, since the front end refuses most faulty ones."""

import numpy as np

from npu_ops.simulator.foreign import ForeignDesign, Kernels

SHIM, MEM, CORE = (0, 0), (0, 1), (0, 2)
ACQUIRE_EQUAL, RELEASE, ACQUIRE_AT_LEAST = 0, 1, 2


def _dimensions(pairs):
    return "[" + ", ".join(f"<size = {size}, stride = {stride}>" for size, stride in pairs) + "]"


class Block:
    """A list of ops. A value is a pair of its name and its type."""

    def __init__(self, sketch):
        self.sketch = sketch
        self.lines = []

    def value(self, kind):
        self.sketch.values += 1
        return f"%v{self.sketch.values}", kind

    def op(self, name, operands=(), result=None, properties="", regions=()):
        made = self.value(result) if result else None
        names, kinds = (", ".join(part) for part in list(zip(*operands, strict=True)) or ((), ()))
        bodies = f" ({', '.join(regions)})" if regions else ""
        assigned = f"{made[0]} = " if made else ""
        signature = f"({kinds}) -> ({result or ''})"
        self.lines.append(f'{assigned}"{name}"({names}) <{{{properties}}}>{bodies} : {signature}')
        return made

    def region(self, fill, kinds=(), terminator="scf.yield"):
        """`fill` gets the new block and its arguments, and returns what it yields, if anything."""
        inner = Block(self.sketch)
        arguments = [self.value(kind) for kind in kinds]
        inner.op(terminator, fill(inner, *arguments) or ())
        label = f"^bb0({', '.join(f'{name}: {kind}' for name, kind in arguments)}):"
        return "\n".join(["{", label, *inner.lines, "}"])

    def constant(self, number, kind="index"):
        return self.op("arith.constant", result=kind, properties=f"value = {number} : {kind}")

    def loop(self, count, fill, carried=None):
        operands = [*(self.constant(n) for n in (0, count, 1)), *([carried] if carried else [])]
        region = self.region(fill, ["index", *([carried[1]] if carried else [])])
        return self.op("scf.for", operands, carried and carried[1], regions=[region])

    def _fifo_op(self, name, fifo, produces, count, result=None):
        properties = (
            f"objFifo_name = @{fifo}, port = {int(not produces)} : i32, size = {count} : i32"
        )
        return self.op(f"aie.objectfifo.{name}", (), result, properties)

    def acquire(self, fifo, count=1, produces=False):
        kind = self.sketch.types[fifo]
        window = self._fifo_op("acquire", fifo, produces, count, f"!aie.objectfifosubview<{kind}>")
        access = "aie.objectfifo.subview.access"
        return [self.op(access, [window], kind, f"index = {n} : i32") for n in range(count)]

    def release(self, fifo, count=1, produces=False):
        self._fifo_op("release", fifo, produces, count)

    def load(self, memref, index):
        return self.op("memref.load", [memref, index], memref[1][:-1].rpartition("x")[2])

    def store(self, value, memref, index):
        self.op("memref.store", [value, memref, index])

    def call(self, kernel, *arguments):
        self.op("func.call", arguments, properties=f'callee = @"{kernel}"')

    def use_lock(self, lock, action, value):
        self.op(
            "aie.use_lock", [lock, self.constant(value, "i32")], None, f"action = {action} : i32"
        )

    def task(self, fifo, buffer, length, token=False, sizes=None, strides=(0, 0, 0, 1), runs=1):
        """Configure and start a shim task."""
        sizes, strides = (str(list(each))[1:-1] for each in (sizes or (1, 1, 1, length), strides))
        layout = (
            f"static_len = {length} : i32, static_sizes = array<i64: {sizes}>, "
            f"static_strides = array<i64: {strides}>"
        )
        body = self.region(lambda b: b.op("aie.dma_bd", [buffer], None, layout), (), "aie.end")
        how = (
            f"alloc = @{fifo}, issue_token = {str(token).lower()}, repeat_count = {runs - 1} : i32"
        )
        task = self.op("aiex.dma_configure_task_for", (), "index", how, [body])
        self.op("aiex.dma_start_task", [task])
        return task


class Sketch(Block):
    def __init__(self, device=8):
        super().__init__(self)
        self.device = device
        self.values = 0
        self.types = {}

    def tile(self, place):
        column, row = place
        return self.op("aie.tile", (), "index", f"col = {column} : i32, row = {row} : i32")

    def fifo(self, name, places, kind="16xi32", depth=2, to=(), back=(), more=""):
        """From the first place to all the others. `to` and `back` are layout transforms."""
        self.types[name] = f"memref<{kind}>"
        depths = [f"{each} : i32" for each in np.atleast_1d(depth)]
        properties = [
            f'sym_name = "{name}", elemType = !aie.objectfifo<memref<{kind}>>',
            f"elemNumber = {'[' + ', '.join(depths) + ']' if len(depths) > 1 else depths[0]}",
            f"dimensionsToStream = #aie<bd_dim_layout_array{_dimensions(to)}>",
            "dimensionsFromStreamPerConsumer = #aie<bd_dim_layout_array_array"
            f"[{', '.join([_dimensions(back)] * (len(places) - 1))}]>",
            *([more] if more else []),
        ]
        tiles = [place if isinstance(place[0], str) else self.tile(place) for place in places]
        self.op("aie.objectfifo", tiles, None, ", ".join(properties))

    def link(self, inputs, outputs, offsets=()):
        ins, outs = (", ".join(f"@{name}" for name in side.split()) for side in (inputs, outputs))
        both = f"src_offsets = {list(offsets)}, dst_offsets = {list(offsets)}"
        self.op("aie.objectfifo.link", (), None, f"fifoIns = [{ins}], fifoOuts = [{outs}], {both}")

    def buffer(self, name, place, kind, more=""):
        properties = f'sym_name = "{name}"{more}'
        return self.op("aie.buffer", [self.tile(place)], f"memref<{kind}>", properties)

    def kernel(self, name):
        self.op("func.func", properties=f'sym_name = "{name}"', regions=["{}"])

    def core(self, place, body, stack_bytes=1024):
        """`body` runs for ever, as an IRON worker's does."""
        region = self.region(lambda b: b.loop(2**63 - 1, lambda b, _: body(b)), (), "aie.end")
        self.op(
            "aie.core", [self.tile(place)], "index", f"stack_size = {stack_bytes} : i32", [region]
        )

    def mapper(self, place, source, sink, compute, count=16):
        """A core that sets each element of an output to `compute(block, element)`."""

        def body(b):
            (given,), (made,) = b.acquire(source), b.acquire(sink, produces=True)
            b.loop(count, lambda b, i: b.store(compute(b, b.load(given, i)), made, i))
            b.release(source)
            b.release(sink, produces=True)

        self.core(place, body)

    def caller(self, kernel, place=CORE, sink="out", stack_bytes=1024):
        """A core that hands each object of FIFO `in`, and one of the sink, to a kernel."""

        def body(b):
            b.call(kernel, *b.acquire("in"), *b.acquire(sink, produces=True))
            b.release("in")
            b.release(sink, produces=True)

        self.core(place, body, stack_bytes)

    def sequence(self, kinds, fill):
        kinds = [f"memref<{kind}>" for kind in kinds]
        self.op("aie.runtime_sequence", regions=[self.region(fill, kinds, "aie.end")])

    def stream(self, count, out_count=None, element="i32"):
        """The sequence that fills FIFO `in` and drains FIFO `out`."""
        counts = count, out_count or count

        def steps(b, source, result):
            b.task("in", source, counts[0])
            b.op("aiex.dma_await_task", [b.task("out", result, counts[1], token=True)])

        self.sequence([f"{each}x{element}" for each in counts], steps)

    def mlir(self):
        body = "\n".join(self.lines)
        device = f'"aie.device"() <{{device = {self.device} : i32}}> ({{\n{body}\n}}) : () -> ()'
        return f'"builtin.module"() ({{\n{device}\n}}) : () -> ()'

    def loaded(self):
        return ForeignDesign("sketch", self.mlir())

    def run(self, *inputs, kernels=(), runs=1):
        (result,) = self.loaded().run(inputs, Kernels(kernels), runs)
        return result


def plus(number):
    return lambda b, value: b.op("arith.addi", [value, b.constant(number, value[1])], value[1])


def through_one_core(kind="16xi32", device=8):
    sketch = Sketch(device)
    sketch.fifo("in", [SHIM, CORE], kind)
    sketch.fifo("out", [CORE, SHIM], kind)
    return sketch
