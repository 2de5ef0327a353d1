import numpy as np
import pytest

import npu_ops as npu
from npu_ops.designs.dropout.catalog import dropout_program
from npu_ops.devices import get_device
from npu_ops.operators.dropout import lowering as dropout_lowering
from npu_ops.pipeline.compiler import forget_compiled
from npu_ops.runtime.plan import Choice, Plan
from tests.dropout.oracle import DTYPES, LAYOUTS, assert_same_bits, check, noise, relaid, sliced
from tests.peer_cases import peer_cases


def in_layout(shape, layout, dtype=np.uint8):
    return np.ascontiguousarray(relaid(noise(shape, dtype), "NHWC", layout))


def random_grid(shape, grid, seed=1):
    return npu.grid_boxes([shape[1:3]] * shape[0], grid, rng=seed)


@pytest.mark.parametrize("case", peer_cases("rpp_grid_dropout"))
def test_rpp_case(case, device):
    (rows, columns), layout, out_layout = case["grid"], case["layout_in"], case["layout_out"]
    boxes = [
        [
            (left, top, left + hole_w, top + hole_h)
            for top in range(y, y + rows * (h // rows), h // rows)
            for left in range(x, x + columns * (w // columns), w // columns)
        ]
        for (x, y, w, h), (hole_h, hole_w) in zip(case["roi_xywh"], case["hole_hw"], strict=True)
    ]
    roi = [(x, y, x + w, y + h) for x, y, w, h in case["roi_xywh"]]
    for dtype in case["dtypes"]:
        fill = -128 if dtype == "int8" else 0
        images = np.random.default_rng(0).integers(1, 100, case["shape"]).astype(dtype)
        options = {"fill": fill, "layout": layout, "out_layout": out_layout}
        result = npu.grid_dropout(
            images, case["grid"], case["hole_ratio"], roi=roi, device=device, **options
        )
        assert_same_bits(result, sliced(images, boxes, **options))
        dropped = (relaid(result, out_layout, "NHWC") == fill).all(axis=-1).sum(axis=(1, 2))
        assert dropped.tolist() == case["dropped"]


def test_a_hole_in_packed_rgb_is_one_whole_pixel(device):
    result = npu.grid_dropout(
        np.full((1, 4, 4, 3), 9, np.uint8), boxes=[[(2, 1, 3, 2)]], device=device
    )
    assert result.ravel().tolist() == [9] * 18 + [0] * 3 + [9] * 27


def test_known_answers_hold(device):
    target = get_device(device)
    program = dropout_program(target.chip)
    for schedule, before, holds in program.known_answers():
        operands = [npu.asarray(operand, device=device) for operand in before]
        assert not holds(operands)
        target.run(Plan(program, (schedule,), Choice("known", {}), "", 0, 0), operands)
        assert holds(operands)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_type_and_layout_shares_one_program(dtype, device):
    for layout in LAYOUTS:
        for out_layout in LAYOUTS:
            images = in_layout((3, 21, 17, 3), layout, dtype)
            options = {"fill": [1, 2, 3], "layout": layout, "out_layout": out_layout}
            counts = check(images, random_grid((3, 21, 17), 3), device, **options)
            assert (counts.programs, counts.dispatches, counts.host_bytes) == ({"dropout"}, 1, 0)


@pytest.fixture
def planned(monkeypatch):
    """The passes of the test's calls."""
    passes, pass_schedules = [], dropout_lowering.pass_schedules

    def noting_the_pass(work, chip):
        passes.append(work)
        return pass_schedules(work, chip)

    monkeypatch.setattr(dropout_lowering, "pass_schedules", noting_the_pass)
    forget_compiled()
    return passes


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("shape", "dtype", "passes"),
    [
        ((3, 96, 64, 3), "uint8", 1),
        ((2, 75, 61, 3), "uint8", 2),  # planes that are not whole words
        ((2, 89, 107, 5), "uint8", 2),  # on npu1, a job starts in the padding after a plane
        ((2, 37, 41, 5), "float16", 2),
        ((2, 16, 16, 64), "float32", 1),
        ((1, 6, 6, 333), "uint8", 1),  # a tile's halves are not whole vectors
        ((1, 3, 3, 1100), "uint8", 2),
        ((1, 1025, 1024, 2), "float32", 2),  # planes further apart than a descriptor steps
    ],
)
def test_the_array_switches_layouts(shape, dtype, passes, layout, device, planned):
    (out_layout,) = set(LAYOUTS) - {layout}
    options = {"fill": 7, "layout": layout, "out_layout": out_layout}
    counts = check(in_layout(shape, layout, dtype), random_grid(shape, 3), device, **options)
    assert (counts.dispatches, counts.host_bytes) == (1, 0)
    assert len(planned) == passes


def test_the_host_switches_pixels_too_wide_for_a_tile_and_says_so(device):
    images = noise((1, 3, 5, 1600), np.float32)
    counts = check(images, [[(1, 1, 3, 2)]], device, out_layout="NCHW")
    assert counts.host_bytes == images.nbytes


@pytest.mark.parametrize("shape", [(64, 224, 224, 3), (1, 2161, 3840, 3)])
def test_large_inputs_cross_dram_once_each_way(shape, device, device_chip):
    images = noise(shape)
    counts = check(images, random_grid(shape, 10), device, fill=[124, 116, 104])
    assert (counts.dispatches, counts.cores, counts.host_bytes) == (1, 2 * device_chip.columns, 0)
    assert counts.dram_bytes < 2.05 * images.nbytes


def test_rows_wider_than_a_mask(device):
    boxes = [[(5, 0, 39_990, 1), (17_000, 1, 17_100, 3), (34_133, 2, 40_000, 3)]]
    check(noise((1, 3, 40_001, 3)), boxes, device, fill=[1, 2, 3])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_many_images_with_holes_of_their_own_take_one_run(layout, device):
    shape = (200, 30, 31, 3)
    counts = check(in_layout(shape, layout), random_grid(shape, 10), device, layout=layout)
    assert counts.dispatches == 1


@pytest.mark.parametrize("out_layout", LAYOUTS)
def test_more_boxes_in_a_row_than_a_core_holds(out_layout, device, planned):
    boxes = [[(x, x % 3, x + 1, 3) for x in range(0, 4000, 2)], [(1, 1, 9, 2)]]
    check(noise((2, 3, 4000, 3)), boxes, device, fill=[1, 2, 3], out_layout=out_layout)
    assert len(planned) == 1


def crowded_boxes(count, height, width, largest, seed=0):
    """They differ in size, so that no sprite can draw them."""
    random = np.random.default_rng(seed)
    corners = random.integers(0, (width, height), (count, 2))
    return np.hstack([corners, corners + random.integers(1, largest + 1, (count, 2))])


@pytest.mark.parametrize(
    ("shape", "count", "largest"),
    [
        ((2, 224, 224, 3), 10_000, 100),
        ((2, 224, 224, 3), 3000, 4),
        ((1, 2, 60_000, 1), 9000, 9),  # rows longer than a mask
        ((40, 30, 31, 2), 700, 1),
        ((40, 40, 41, 2), 700, 2),  # many planes in one job
    ],
)
@pytest.mark.parametrize("route", ["NHWC", "NCHW", "to NHWC", "to NCHW", "in place", "cropped"])
def test_any_number_of_boxes_takes_one_run(shape, count, largest, route, device):
    layout = "NCHW" if route in ("NCHW", "to NHWC") else "NHWC"
    images = npu.asarray(in_layout(shape, layout), device=device)
    images = images[:, :, 3:-2] if route == "cropped" else images
    boxes = crowded_boxes(count, *shape[1:3], largest)
    options = {"fill": np.arange(shape[3]), "layout": layout}
    options["out_layout"] = route.removeprefix("to ") if route.startswith("to ") else layout
    holes = sliced(np.ones((1, *shape[1:3], 1), np.uint8), [boxes.tolist()]) == 0
    pixels = relaid(images, layout, "NHWC")
    expected = np.where(holes[:, :, : pixels.shape[2]], np.uint8(options["fill"]), pixels)
    out = images if route in ("in place", "cropped") else None
    given = boxes if largest == 2 else [boxes] * shape[0]
    with npu.profile(timed=False) as counts:
        result = npu.grid_dropout(images, boxes=given, out=out, device=device, **options)
    assert_same_bits(relaid(result, options["out_layout"], "NHWC"), expected)
    assert (counts.dispatches, counts.host_bytes) == (1, 0)


def test_a_grid_finer_than_the_images_costs_no_more_than_their_pixels():
    result = npu.grid_dropout(noise((200, 2, 40, 1)), (2**18, 4), rng=0, device="sim:npu1")
    assert_same_bits(result[:, 0, :, 0] == 0, np.tile(np.arange(40) % 10 < 5, (200, 1)))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("shape", "grid"),
    [
        ((400, 29, 31, 3), 4),  # as sprites, over several masks in each lane
        ((9, 50, 92, 1), 4),  # a sprite of 471 bits, and 472 is the most
        ((9, 50, 99, 1), 4),  # 507 bits, which would not fit once shifted
        ((6, 7, 7, 96), 2),  # planes that are stacked
    ],
)
def test_grids_on_small_images(shape, grid, layout, device):
    images = in_layout(shape, layout)
    check(images, random_grid(shape, grid), device, fill=9, layout=layout)
    expected = sliced(images, random_grid(shape, grid, seed=None), layout=layout)
    assert_same_bits(npu.grid_dropout(images, grid, layout=layout, device=device), expected)


def test_sprites_in_a_row_may_come_from_right_to_left(device):
    # Each row outlasts an object, so the core fills its start before it has read its end.
    boxes = [[(x, y, x + 2, y + 1) for y in range(3) for x in range(9000, 0, -500)]]
    check(noise((1, 3, 9002, 1)), boxes, device)


def test_boxes_of_every_width_at_every_bit_of_a_mask(device):
    widths = [*range(1, 70), *range(315, 326), 511, 512, 513, 1100]
    boxes = [[(at % 32, 1, at % 32 + width, 2 + at % 33)] for at, width in enumerate(widths)]
    check(noise((len(widths), 35, 1153, 1)), boxes, device)


def test_a_large_batch_needs_no_temporary_of_its_size(device, monkeypatch, planned):
    monkeypatch.setattr(dropout_lowering, "_MAX_TEMPORARY_BYTES", 2**16)
    shape = (10, 75, 61, 3)
    counts = check(noise(shape), random_grid(shape, 3), device, out_layout="NCHW")
    assert (counts.dispatches, counts.host_bytes, len(planned)) == (1, 0, 6)
    assert max(work.out_bytes for work in planned) < 2**16 * 1.1


def test_calls_link_inside_a_compiled_function(device):
    images, boxes = noise((3, 75, 61, 3)), random_grid((3, 75, 61), 3)

    @npu.compile
    def augment(x, holes):
        planes = npu.grid_dropout(x[:, 1:], boxes=holes, fill=4, out_layout="NCHW", device=device)
        return npu.grid_dropout(planes, boxes=[(0, 2, 9, 5)], layout="NCHW", out=planes)

    with npu.profile(timed=False) as counts:
        result = augment(images, boxes)
    planes = sliced(images[:, 1:], boxes, 4, out_layout="NCHW")
    assert_same_bits(result, sliced(planes, [[(0, 2, 9, 5)]] * 3, layout="NCHW"))
    assert counts.dispatches == 1


def test_a_repeated_call_sees_options_that_changed_in_place(device):
    images, boxes, random = (
        noise((1, 8, 8, 1), "f4"),
        np.array([[1, 1, 3, 3]]),
        np.random.default_rng(0),
    )
    for fill in (0.0, -0.0):
        check(images, [boxes], device, fill=fill)
    boxes += 2
    check(images, [boxes], device, fill=-0.0)
    drawn = {npu.grid_dropout(images, 2, rng=random, device=device).tobytes() for _ in range(4)}
    assert len(drawn) == 4


def test_the_most_fill_values(device):
    for layout in LAYOUTS:
        images = in_layout((2, 4, 5, 512), layout, np.float32)
        check(images, random_grid((2, 4, 5), 2), device, fill=np.arange(512), layout=layout)


def test_a_plan_is_not_reused_for_other_holes_or_another_fill(device):
    images = noise((1, 8, 8, 3))
    for box, fill in [((0, 0, 2, 2), 1), ((3, 3, 5, 5), 1), ((3, 3, 5, 5), 2)]:
        check(images, [[box]], device, fill=fill)


def test_a_seed_gives_the_holes_of_grid_boxes(device):
    images, roi = noise((3, 40, 50, 3)), [(0, 0, 50, 40), (5, 6, 45, 36), (-9, 10, 30, 99)]
    boxes = npu.grid_boxes([(40, 50)] * 3, (2, 3), 0.4, roi=roi, rng=5)
    result = npu.grid_dropout(images, (2, 3), 0.4, roi=roi, rng=5, device=device)
    assert_same_bits(result, sliced(images, boxes))


def test_one_list_of_boxes_serves_every_image_inside_its_roi(device):
    images, roi = noise((2, 9, 9, 1)), [(0, 0, 4, 4), (3, 2, 9, 9)]
    result = npu.grid_dropout(images, boxes=[(2, 1, 6, 2**62)], roi=roi, device=device)
    assert_same_bits(result, sliced(images, [[(2, 1, 4, 4)], [(3, 2, 6, 9)]]))


def test_the_batch_axis_may_be_left_out(device):
    image = noise((8, 6, 3))
    result = npu.grid_dropout(image, 1, out_layout="nchw", device=device)
    assert_same_bits(result, sliced(image[None], [[(0, 0, 3, 4)]], out_layout="NCHW")[0])


@pytest.mark.parametrize("shape", [(0, 4, 4, 3), (2, 0, 4, 3), (2, 4, 0, 3), (2, 4, 4, 0)])
def test_empty_axes(shape, device):
    images, boxes = np.zeros(shape, np.uint8), random_grid(shape, 2)
    assert npu.grid_dropout(images, 2, rng=0, device=device).shape == shape
    assert npu.grid_dropout(images, boxes=boxes, device=device).shape == shape


@pytest.mark.parametrize("fill", [np.nan, -np.inf, -0.0, 0.1])
def test_float_fills(fill, device):
    check(noise((1, 4, 4, 3), np.float16), [[(1, 1, 3, 3)]], device, fill=fill)


@pytest.mark.parametrize("rng", [None, 3])
def test_a_ratio_of_zero_makes_no_holes(rng):
    images = noise((2, 16, 16, 3))
    assert_same_bits(npu.grid_dropout(images, grid=4, ratio=0, rng=rng), images)
    boxes = npu.grid_boxes((16, 16), grid=4, ratio=0, rng=rng)
    assert np.array_equal(boxes[:, :2], boxes[:, 2:])
