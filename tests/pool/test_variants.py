"""Every row of the variant table, around the sizes of its vectors and tiles."""

import itertools

import numpy as np
import pytest

import npu_ops as npu
from npu_ops.designs.pool.catalog import OPERATOR
from npu_ops.designs.pool.program import FIFO_BYTES
from npu_ops.designs.pool.variants import VARIANTS
from npu_ops.devices import get_device
from npu_ops.hardware.chips import VECTOR_BYTES
from npu_ops.runtime.plan import Choice, Plan
from tests.pool.oracle import DTYPES, F32, assert_matches, check, pool, random_image, run

# Calls that choose each row: the kind, then the window, stride and padding. No window is global.
CALLS = {
    "1x1": [("max", 1, 1, 0), ("avg", 1, 2, 1), ("max", 1, (2, 3), 0)],
    "global": [("max",), ("avg",)],
    "max-2x2": [("max", 2, 1, 0), ("max", 2, 2, 0)],
    "max-3x3": [("max", 3, 2, 1), ("max", 3, 1, 1), ("max", 3, 3, 0)],
    "avg-2x2": [("avg", 2, 2, 0)],
    "avg-3x3": [("avg", 3, 1, 1), ("avg", 3, 2, 0)],
    "generic-max": [("max", (3, 2), 2, 1)],
    "generic-avg": [("avg", (4, 5), 1, 2)],
}


def shapes_around_sizes(dtype):
    lanes, tile = VECTOR_BYTES // dtype.itemsize, FIFO_BYTES // dtype.itemsize
    for off in (-1, 0, 1):
        yield 3, 5, lanes + off
        yield 3, 4, 2 * lanes + off
        yield 2, tile // lanes + off, lanes
        yield tile // 64 + off, 8, 8


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("row", VARIANTS, ids=lambda row: row.name)
def test_row_is_right_and_equals_the_generic_one(row, dtype, device):
    for (kind, *window), shape in itertools.product(CALLS[row.name], shapes_around_sizes(dtype)):
        x = random_image(shape, dtype)
        profile, values = check(kind, x, *window, device=device)
        assert profile.variants == {row.name}
        (generic,) = run(kind, x, *window, variant=f"generic-{kind}", device=device)
        if row.name == "global" and kind == "avg":
            # A fold adds in another order.
            assert_matches(kind, generic, pool(kind, x, shape[1:])[0])
        else:
            assert values.tobytes() == generic.tobytes()


@pytest.mark.parametrize(
    ("side", "channels", "variant"),
    [(2, 16, "max-2x2"), (2, 17, "generic-max"), (3, 8, "max-3x3"), (3, 9, "generic-max")],
)
def test_fused_rows_take_the_pixels_that_a_register_holds(side, channels, variant, device):
    x = random_image((channels, 9, 21), F32)
    profile, _ = check("max", x, side, 1, layout="NHWC", device=device)
    assert profile.variants == {variant}


@pytest.mark.parametrize(
    ("variant", "options", "reason"),
    [
        ("max-3x3", {}, "needs a 3x3 window, not 2x2"),
        ("avg-2x2", {}, "takes sums, not maxima"),
        ("global", {}, "the whole image"),
        ("max-2x2", {"dilation": 2}, "takes no dilation"),
        ("max-2x2", {"stride": 4}, "row stride below 4"),
        ("max-2x2", {"return_indices": True}, "gives no indices"),
        ("fastest", {}, "variant is .fastest.; use one of 1x1, global"),
    ],
)
def test_a_row_that_does_not_apply_is_refused(variant, options, reason):
    with pytest.raises(ValueError, match=f"^max_pool2d: .*{reason}"):
        npu.max_pool2d(np.ones((1, 8, 8), F32), 2, variant=variant, device="sim:npu2", **options)


def test_known_answers_hold(device, device_chip):
    for program in dict.fromkeys(p for d in DTYPES for p in OPERATOR.programs(device_chip, d)):
        for schedule, before, holds in program.known_answers():
            operands = [npu.asarray(operand, device=device) for operand in before]
            assert not holds(operands), program.name
            plan = Plan(program, (schedule,), Choice("known", {}), "", 0, 0)
            get_device(device).run(plan, operands)
            assert holds(operands), program.name
