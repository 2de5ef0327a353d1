"""The simulator lowers FIFOs to the buffers, locks and DMA rings that real aie-opt does."""

from collections import Counter
from pathlib import Path

import pytest

from conformance import real_tools
from conformance.programs import FAMILIES, designs
from npu_ops.hardware.sizes import WORD_BYTES
from npu_ops.simulator.design import Place, read_design
from npu_ops.simulator.lowering import lower
from npu_ops.simulator.mlir import parse
from npu_ops.toolchain.emit import emit_mlir
from npu_ops.toolchain.tools import run_tool

PASSES = ["--aie-place-tiles", "--aie-objectFifo-stateful-transform", "--mlir-print-op-generic"]
ACQUIRE_AT_LEAST = 2


def ours(mlir):
    netlist = lower(read_design(mlir)).netlist

    def tile_of(record):
        return record.name.rpartition(" on ")[2]

    def described(descriptor):
        buffer, pattern = netlist.buffers[descriptor.buffer], descriptor.pattern
        span = WORD_BYTES * pattern.offset, WORD_BYTES * pattern.words
        return buffer.size_bytes, *span, descriptor.tokens

    return (
        Counter((tile_of(buffer), buffer.size_bytes) for buffer in netlist.buffers),
        Counter((tile_of(lock), lock.value) for lock in netlist.locks),
        Counter(
            (tile_of(channel), channel.sends, *map(described, channel.ring))
            for channel in netlist.tile_channels
        ),
    )


def theirs(path):
    ops = list(parse(run_tool("aie-opt", [real_tools.tool("aie-opt"), *PASSES, path])).walk())
    tiles = {op.results[0]: str(Place(op["col"], op["row"])) for op in ops if op.name == "aie.tile"}
    constants = {op.results[0]: op["value"] for op in ops if op.name == "arith.constant"}
    buffers, locks, rings = Counter(), Counter(), Counter()
    for op in ops:
        tile = tiles.get(op.operands[0]) if op.operands else None
        if op.name == "aie.buffer":
            buffers[tile, op.results[0].memref.bytes] += 1
        elif op.name == "aie.lock" and not tile.startswith("shim"):
            locks[tile, op.get("init", 0)] += 1
        elif op.name in ("aie.mem", "aie.memtile_dma"):
            rings.update((tile, *ring) for ring in real_rings(op.regions[0].ops, constants))
    return buffers, locks, rings


def real_rings(ops, constants):
    rings = []
    for op in ops:
        if op.name == "aie.dma_start":
            rings.append([bool(op["channel_dir"])])
            runs = op.get("repeat_count", 0) + 1
        elif op.name == "aie.use_lock" and op["action"] == ACQUIRE_AT_LEAST:
            tokens = constants[op.operands[1]]
        elif op.name == "aie.dma_bd":
            memref = op.operands[0].memref
            span = (
                memref.dtype.itemsize * op.get(key, 0) for key in ("static_offset", "static_len")
            )
            rings[-1] += [(memref.bytes, *span, tokens)] * runs
    return rings


@pytest.mark.parametrize("family", FAMILIES)
def test_the_simulator_lowers_fifos_as_aie_opt_does(family, tmp_path):
    path = tmp_path / "design.mlir"
    for program, *_ in designs(family):
        path.write_text(emit_mlir(program))
        assert ours(path.read_text()) == theirs(path), program.name


def test_splits_joins_and_repeats_are_lowered_as_aie_opt_does():
    """No operator uses them, so this is real IRON's print of a small design that does."""
    path = Path(__file__).with_name("split_join.mlir")
    assert ours(path.read_text()) == theirs(path)
