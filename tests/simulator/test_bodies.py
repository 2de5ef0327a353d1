"""What a core's body may do in MLIR itself, and how it calls kernels."""

import operator

import numpy as np
import pytest

from npu_ops.hardware.errors import BuildError, HardwareRuleError
from npu_ops.simulator.design import read_design
from npu_ops.simulator.lowering import lower
from tests.simulator.sketch import ACQUIRE_AT_LEAST, CORE, MEM, SHIM, Sketch, plus, through_one_core

VALUES = np.array([-128, -127, -7, -2, -1, 1, 2, 3, 7, 100, 127], np.int8)
LEFT, RIGHT = (grid.ravel() for grid in np.meshgrid(VALUES, VALUES))


def unsigned(function):
    return lambda a, b: function(a % 256, b % 256)


RELATIONS = (operator.lt, operator.le, operator.gt, operator.ge)
COMPARISONS = (operator.eq, operator.ne, *RELATIONS, *map(unsigned, RELATIONS))
BINARY = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "divsi": lambda a, b: np.trunc(a / b),
    "remsi": np.fmod,
    "divui": unsigned(operator.floordiv),
    "remui": unsigned(operator.mod),
    "floordivsi": operator.floordiv,
    "ceildivsi": lambda a, b: np.ceil(a / b),
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    "maxsi": np.maximum,
    "minsi": np.minimum,
    "maxui": unsigned(np.maximum),
    "minui": unsigned(np.minimum),
}
SHIFTS = {"shli": operator.lshift, "shrsi": operator.rshift, "shrui": unsigned(operator.rshift)}


def tabulate(compute, left, right, element, width):
    """For each pair of elements, the `width` values that `compute` returns."""
    sketch = Sketch()
    sketch.fifo("in", [SHIM, CORE], f"4x{element}")
    sketch.fifo("out", [CORE, SHIM], f"{width}x{element}")

    def body(b):
        (pair,), (row,) = b.acquire("in"), b.acquire("out", produces=True)
        for index, value in enumerate(compute(b, *(b.load(pair, b.constant(n)) for n in (0, 1)))):
            b.store(value, row, b.constant(index))
        b.release("in")
        b.release("out", produces=True)

    sketch.core(CORE, body)
    sketch.stream(4 * len(left), width * len(left), element)
    return sketch.run(np.stack([left, right] * 2, axis=1)).reshape(-1, width).T


def test_integer_arithmetic_wraps_and_takes_its_sign_from_the_op():
    def compute(b, *pair):
        by = b.constant(3, "i8")
        tests = [b.op("arith.cmpi", pair, "i1", f"predicate = {n} : i64") for n in range(10)]
        return [
            *(b.op(f"arith.{name}", pair, "i8") for name in BINARY),
            *(b.op(f"arith.{name}", [pair[0], by], "i8") for name in SHIFTS),
            *(b.op("arith.extui", [test], "i8") for test in tests),
            b.op("arith.extsi", [tests[0]], "i8"),
            b.op("arith.select", [tests[2], *pair], "i8"),
            b.op("arith.extui", [b.op("arith.trunci", [pair[0]], "i1")], "i8"),
        ]

    left, right = LEFT.astype(int), RIGHT.astype(int)
    expected = [
        *(function(left, right) for function in BINARY.values()),
        *(function(left, 3) for function in SHIFTS.values()),
        *(function(left, right) for function in COMPARISONS),
        -1 * (left == right),
        np.minimum(left, right),
        left % 2,
    ]
    found = tabulate(compute, LEFT, RIGHT, "i8", len(expected))
    np.testing.assert_array_equal(found, np.array(expected).astype(int).astype(np.int8))


def test_float_arithmetic_and_comparisons_with_nan():
    values = np.array([-1.5, 0.25, 3, np.nan], np.float32)
    left, right = (grid.ravel() for grid in np.meshgrid(values, values))

    def compute(b, *pair):
        tests = [b.op("arith.cmpf", pair, "i1", f"predicate = {n} : i64") for n in range(16)]
        return [
            *(b.op(f"arith.{name}f", pair, "f32") for name in ("add", "sub", "mul", "div")),
            b.op("arith.mulf", [pair[0], b.constant(0.1, "f32")], "f32"),
            *(b.op("arith.uitofp", [test], "f32") for test in tests),
        ]

    nan, never = np.isnan(left + right), np.zeros(len(left), bool)
    ordered = [left == right, left > right, left >= right, left < right, left <= right]
    ordered.append(~nan & (left != right))
    tests = [never, *ordered, ~nan, *(nan | test for test in ordered), nan, ~never]
    expected = [left + right, left - right, left * right, left / right, left * np.float32(0.1)]
    found = tabulate(compute, left, right, "f32", len(expected) + len(tests))
    np.testing.assert_array_equal(found, expected + tests)


def test_loops_and_branches_carry_values_across_pauses():
    def compute(b, value, limit):
        total = b.loop(3000, lambda b, _, carried: [plus(2)(b, carried)], carried=value)
        below = b.op("arith.cmpi", [value, limit], "i1", "predicate = 2 : i64")
        branches = [b.region(lambda b: [plus(1)(b, value)]), b.region(lambda b: [limit])]
        goes_on = b.region(
            lambda b, x: [b.op("arith.cmpi", [x, limit], "i1", "predicate = 2 : i64"), x],
            ["i32"],
            "scf.condition",
        )
        step = b.region(lambda b, x: [plus(5)(b, x)], ["i32"])
        return [
            total,
            b.op("scf.if", [below], "i32", regions=branches),
            b.op("scf.while", [value], "i32", regions=[goes_on, step]),
        ]

    found = tabulate(compute, np.int32([1, 50]), np.int32([20_000, 9]), "i32", 3)
    assert found.T.tolist() == [[6001, 2, 20_001], [6050, 9, 50]]


def test_like_cores_share_one_body():
    sketch = Sketch()
    for n, addend in enumerate([1, 1, 2, 1]):
        sketch.fifo(f"in{n}", [(n, 0), (n, 2)])
        sketch.fifo(f"out{n}", [(n, 2), (n, 0)])
        sketch.mapper((n, 2), f"in{n}", f"out{n}", plus(addend))
    first, second, third, fourth = lower(read_design(sketch.mlir())).bodies
    assert first == second == fourth != third


def test_a_buffer_has_its_initial_value_and_an_idle_core_rests():
    sketch = through_one_core()
    table = sketch.buffer("t", CORE, "3xi32", ", initial_value = dense<[7, 8, 9]> : tensor<3xi32>")
    sketch.mapper(
        CORE, "in", "out", lambda b, x: b.load(table, b.op("arith.index_cast", [x], "index"))
    )
    sketch.core((1, 2), lambda b: None)
    sketch.stream(16)
    data = np.arange(16, dtype=np.int32) % 3
    assert np.array_equal(sketch.run(data), data + 7)


def use_after_release(b):
    (given,) = b.acquire("in")
    b.release("in")
    b.load(given, b.constant(0))


def release_too_many(b):
    b.acquire("in")
    b.release("in", 2)


def index_past_the_end(b):
    b.load(*b.acquire("in"), b.constant(16))


def divide_by_zero(b):
    zero = b.load(*b.acquire("in"), b.constant(0))
    b.op("arith.divsi", [zero, zero], "i32")


@pytest.mark.parametrize(
    ("body", "rule"),
    [
        (use_after_release, "it uses object 0 of FIFO in .*, which the core does not hold"),
        (release_too_many, r"it releases 2 object\(s\) of FIFO in and holds 1"),
        (index_past_the_end, "element 16 is out of bounds of object 0 of FIFO in"),
        (divide_by_zero, "it divides by zero"),
    ],
)
def test_a_body_that_breaks_a_rule(body, rule):
    sketch = through_one_core()
    sketch.core(CORE, body)
    sketch.stream(16)
    with pytest.raises(HardwareRuleError, match=rf"core tile \(0, 2\): {rule}"):
        sketch.run(np.zeros(16, np.int32))


@pytest.mark.parametrize(("initial", "wanted"), [(-1, 1), (0, -1)])
def test_a_lock_never_counts_below_zero(initial, wanted):
    sketch = through_one_core()
    lock = sketch.op("aie.lock", [sketch.tile(CORE)], "index", f"init = {initial} : i32")
    sketch.core(CORE, lambda b: b.use_lock(lock, ACQUIRE_AT_LEAST, wanted))
    sketch.stream(16)
    with pytest.raises(HardwareRuleError, match="negative"):
        sketch.run(np.zeros(16, np.int32))


def test_each_core_has_its_own_statics(tmp_path):
    source = tmp_path / "count.cc"
    source.write_text(
        'extern "C" void count(int *, int *out) { static int calls; *out = ++calls; }'
    )
    sketch = Sketch()
    sketch.kernel("0123abcd_count")
    sketch.fifo("in", [SHIM, (0, 2), (1, 2)], "1xi32")
    sketch.fifo("out", [MEM, SHIM], "2xi32")
    for n in range(2):
        sketch.fifo(f"out{n}", [(n, 2), MEM], "1xi32")
        sketch.caller("0123abcd_count", (n, 2), sink=f"out{n}")
    sketch.link("out0 out1", "out", [0, 1])
    sketch.stream(2, 4)
    assert sketch.run(np.zeros(2, np.int32), kernels=[source], runs=2).tolist() == [3, 3, 4, 4]


@pytest.mark.parametrize(("device", "works"), [(4, True), (8, False)], ids=["npu1", "npu2"])
def test_buffers_aligned_to_32_bytes_serve_npu1_only(tmp_path, device, works):
    source = tmp_path / "copy.cc"
    source.write_text(
        "#include <aie_api/aie.hpp>\n"
        'extern "C" void copy(int *in, int *out) { aie::store_v(out, aie::load_v<16>(in)); }'
    )
    sketch = through_one_core(device=device)
    sketch.kernel("copy")
    sketch.caller("copy", stack_bytes=1024 + 32)
    sketch.stream(16)
    data = np.arange(16, dtype=np.int32)
    if works:
        assert np.array_equal(sketch.run(data, kernels=[source]), data)
    else:
        with pytest.raises(HardwareRuleError, match=r"misaligned.* every buffer a multiple of 64"):
            sketch.run(data, kernels=[source])


def test_a_kernel_that_no_source_defines_is_named():
    sketch = through_one_core()
    sketch.kernel("absent")
    sketch.caller("absent")
    sketch.stream(16)
    with pytest.raises(BuildError, match="absent"):
        sketch.run(np.zeros(16, np.int32))
