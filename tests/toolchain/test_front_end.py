"""Each mistake that the built-in front end refuses, made in an otherwise sound design."""

import dataclasses
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

from npu_ops.hardware.chips import NPU1
from npu_ops.hardware.dma import linear
from npu_ops.hardware.errors import HardwareRuleError
from npu_ops.hardware.schedule import Port, Schedule, Transfer, Wait
from npu_ops.toolchain.emit import emit_mlir
from npu_ops.toolchain.iron import Tile
from npu_ops.toolchain.iron.arrays import spell
from npu_ops.toolchain.program import KERNEL_OBJECT, Wiring
from tests.toolchain.samples import program_of

FEED = Port("feed", 0, 0, fills=True)
SHIM, MEM_TILE = Tile(0, 0), Tile(0, 1)
PIECE = spell((1024,), np.int8)


def consume(source, state, kernel):
    kernel(source.acquire(1), state[0])
    source.release(1)


@dataclasses.dataclass(frozen=True)
class Design:
    """A shim feeds a mem tile, which halves each object and sends the halves to two cores."""

    port: Port = FEED
    shim: Tile = SHIM
    mem_tile: Tile = MEM_TILE
    cores: tuple = (Tile(0, 2), Tile(0, 3))
    feed_name: str = "feed"
    feed_bytes: int = 2048
    buffer_names: tuple = ("state0", "state1")
    depth: int = 2
    feed_dims: tuple = ()
    to_stream: tuple = ()
    state_words: int = 16
    stack_size: int = 2048
    wired_workers: int = 2
    body: object = consume

    def __call__(self, iron):
        feed_type = spell((self.feed_bytes,), np.int8)
        feed = iron.ObjectFifo(feed_type, name=self.feed_name, dims_to_stream=self.feed_dims)
        halves = feed.cons().forward(
            self.mem_tile, PIECE, self.depth, "halves", dims_to_stream=self.to_stream
        )
        kernel = iron.Kernel("step", KERNEL_OBJECT, [PIECE, np.int32])
        buffer = partial(iron.Buffer, spell((self.state_words,), np.int32))
        workers = [
            iron.Worker(
                self.body,
                [halves.cons(), buffer(name=name), kernel],
                tile=core,
                stack_size=self.stack_size,
            )
            for name, core in zip(self.buffer_names, self.cores, strict=True)
        ]
        ports = {self.port: feed.prod(tile=self.shim, channel=0)}
        return Wiring(workers[: self.wired_workers], ports)


def schedule_of(*steps):
    return Schedule.of(steps, np.zeros(1, np.uint32), scratch_words=0, cores=2)


def test_the_sound_design_is_accepted_and_always_printed_alike():
    program = program_of(Design(to_stream=[(4, 512), (512, 1)]), NPU1)
    assert emit_mlir(program).count('"aie.core"') == 2
    assert emit_mlir(program) == emit_mlir(program)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"feed_name": None}, "a FIFO has no name"),
        ({"buffer_names": (None, None)}, "a buffer has no name"),
        ({"buffer_names": ("state", "halves")}, "the name halves is declared twice"),
        ({"buffer_names": ("state", "step")}, "the name step is declared twice"),
        ({"cores": (Tile(0, 2), None)}, "a worker is not pinned"),
        ({"mem_tile": None}, "the link of FIFO feed is not pinned"),
        ({"mem_tile": Tile(0, 4)}, r"needs a mem tile, and tile \(0, 4\) is not one"),
        ({"cores": (Tile(0, 2), Tile(4, 2))}, r"npu1 has no tile \(4, 2\)"),
        ({"cores": (Tile(0, 2), Tile(0, 2))}, r"tile \(0, 2\) has two workers"),
        ({"wired_workers": 1}, "FIFO halves ends at a link or a worker that the wiring"),
        ({"feed_bytes": 2560}, "objects of FIFO halves do not tile those of FIFO feed"),
        ({"feed_bytes": 2046}, "objects of 2046 B, not whole words"),
        ({"to_stream": [(2, 510), (512, 1)]}, "not whole words"),
        ({"to_stream": [(512, 4), (2, 1)]}, "not whole words"),
        ({"to_stream": [(2, 512), (512, 2)]}, "step by less than a word"),
        ({"to_stream": [(1024, 1)]}, "pass 512 elements"),
        ({"to_stream": [(2, 1024), (2, 512), (2, 256), (2, 128), (128, 1)]}, "tile's 4 dimensions"),
        ({"feed_dims": [(4, 512), (512, 1)]}, "are on a shim"),
        ({"stack_size": None}, "has no stack_size"),
        ({"stack_size": 2080}, "the stack takes 2080 B, not a multiple of 64"),
        ({"state_words": 8}, "buffer state0 takes 32 B"),
        ({"depth": 4}, "depth of 4 on tile .*would make it 2"),
        ({"shim": None}, "with tile=None"),
        ({"port": FEED._replace(column=1)}, "is given the producer of FIFO feed"),
        ({"port": FEED._replace(channel=1)}, "is given the producer of FIFO feed"),
        ({"port": FEED._replace(fills=False)}, "is given the producer of FIFO feed"),
        ({"port": FEED._replace(fifo="halves")}, "is given the producer of FIFO feed"),
        ({"body": lambda source, *_: source.acquire(3)}, "takes 3 objects of FIFO halves"),
        ({"body": lambda _, state, __: state[16]}, "reads element 16"),
        ({"body": lambda _, state, kernel: kernel(state, 0)}, "kernel step takes"),
        ({"body": lambda source, _, kernel: kernel(source.acquire(1))}, "kernel step takes"),
    ],
)
def test_a_mistake_in_a_design_is_refused(mistake, message):
    with pytest.raises(HardwareRuleError, match=f"^sample: .*{message}"):
        emit_mlir(program_of(Design(**mistake), NPU1))


def test_python_cannot_branch_on_a_value_that_only_the_core_knows():
    with pytest.raises(TypeError, match="cannot steer Python"):
        emit_mlir(program_of(Design(body=lambda _, state, __: bool(state[0])), NPU1))


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([Transfer(FEED, 1, linear(0, 512))], "a task on feed unfinished"),
        ([Transfer(FEED, 5, linear(0, 512)), Wait(0, (0,))], "6 host buffers"),
        ([Transfer(FEED, 1, linear(0, 0)), Wait(0, (0,))], "no shim task has"),
        ([Transfer(FEED._replace(column=2), 1, linear(0, 512)), Wait(0, (0,))], "program lacks"),
    ],
)
def test_a_schedule_that_does_not_fit_the_program_is_refused(steps, message):
    with pytest.raises(HardwareRuleError, match=message):
        emit_mlir(program_of(Design(), NPU1), schedule_of(*steps))


def test_keys_and_tracing_load_no_xdsl():
    code = """
import sys
from npu_ops.hardware.chips import NPU1
from npu_ops.toolchain import artifacts, emit, keys
from tests.toolchain.samples import lanes_sample
keys.program_key(lanes_sample(NPU1)), emit.trace(lanes_sample(NPU1))
sys.exit("xdsl" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
