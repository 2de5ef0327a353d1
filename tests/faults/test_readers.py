"""A damaged file is refused in one line, or is read as what it still rightly says."""

import json
import random
from pathlib import Path

import pytest

from npu_ops.hardware.chips import NPU1
from npu_ops.hardware.errors import BuildError, NpuError
from npu_ops.runtime.instructions import encode
from npu_ops.simulator.design import read_design
from npu_ops.simulator.foreign import ForeignDesign
from npu_ops.simulator.lowering import lower
from npu_ops.simulator.netlist import pack
from npu_ops.simulator.sequence import RuntimeSequence
from npu_ops.toolchain.bundle import MANIFEST, BundleError, add_to_bundle, from_bundle
from npu_ops.toolchain.driver import BuiltFiles
from npu_ops.toolchain.memory import MemoryUse
from tests.faults.fuzz import ROUNDS, damaged_texts
from tests.simulator.sketch import through_one_core
from tests.toolchain.samples import lanes_sample
from tests.xrt.firmware import decode
from tests.xrt.schedules import ports, random_schedule


def small_design():
    sketch = through_one_core()
    sketch.kernel("scale")
    sketch.caller("scale")
    sketch.stream(32)
    return sketch.mlir()


def split_and_join():
    return (Path(__file__).parents[2] / "conformance" / "split_join.mlir").read_text()


@pytest.mark.parametrize("text", [small_design, split_and_join])
def test_damaged_mlir(text):
    refused = 0
    for seed, damaged in damaged_texts(text()):
        try:
            design = read_design(damaged)
            lowered = lower(design)
            RuntimeSequence(design, lowered)
            pack(lowered.netlist)
        except NpuError as error:
            assert str(error).isprintable(), seed
            refused += 1
    assert 0 < refused < ROUNDS


@pytest.mark.parametrize("size", [-1, 2**31 - 1])
def test_an_acquire_of_a_number_that_no_lock_holds_is_refused_at_once(size):
    damaged = small_design().replace("size = 1 : i32", f"size = {size} : i32", 1)
    with pytest.raises(NpuError, match=f"{size} objects"):
        ForeignDesign("design", damaged)


def test_a_string_that_does_not_end_is_refused_at_once():
    with pytest.raises(BuildError, match="a string does not end"):
        read_design('"aie.device' + " and so on" * 20)
    assert read_design('// a 3" nail\n' + small_design()).cores


def test_an_op_that_lacks_an_operand_is_called_malformed():
    sketch = through_one_core()
    sketch.op("aie.core")
    damaged = sketch.mlir()
    with pytest.raises(BuildError, match=r"malformed.*aie-opt"):
        ForeignDesign("design", damaged)


def test_damaged_manifests(tmp_path):
    program = lanes_sample(NPU1)
    built, bundle = BuiltFiles(tmp_path, program.name), tmp_path / "bundle"
    for suffix in ("xclbin", "pdi", "mlir"):
        built.path(suffix).write_text(suffix)
    built.path("json").write_text(json.dumps({"memory": MemoryUse(1, 2, 3), "notes": []}))
    add_to_bundle(bundle, program, built, ["tools"])

    def binding(text):
        manifest = json.loads(text)
        record = manifest["programs"][program.name]
        return manifest["format"], manifest["target"], record["key"], record["sha256"]

    whole, refused = (bundle / MANIFEST).read_text(), 0
    for seed, damaged in damaged_texts(whole):
        (bundle / MANIFEST).write_text(damaged, encoding="utf-8")
        try:
            from_bundle(bundle, program)
            assert binding(damaged) == binding(whole), seed
        except BundleError as error:
            assert str(error).isprintable(), seed
            refused += 1
            add_to_bundle(bundle, program, built, ["tools"])
            from_bundle(bundle, program)
    assert refused


def test_the_double_notices_a_flipped_bit_in_an_instruction_stream(chip):
    """It is our only reader of streams, and a fault that it overlooks would reach a real NPU."""
    stream = encode(random_schedule(chip, 0, transfers=12), chip)
    steps, unnoticed = decode(stream, chip, ports(chip)), 0
    for seed in range(ROUNDS):
        damaged, rng = bytearray(stream), random.Random(seed)
        damaged[rng.randrange(len(stream))] ^= 1 << rng.randrange(8)
        try:
            unnoticed += decode(bytes(damaged), chip, ports(chip)) == steps
        except (AssertionError, ArithmeticError, LookupError, ValueError):
            continue
    # The DMA itself ignores some fields, such as the stride of a dimension that runs once.
    assert unnoticed < ROUNDS // 8
