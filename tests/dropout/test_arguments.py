import numpy as np
import pytest

import npu_ops as npu
from tests.dropout.oracle import check, noise


def test_grid_boxes_go_row_by_row_and_leave_the_remainder():
    expected = [[0, 0, 2, 2], [5, 0, 7, 2], [0, 4, 2, 6], [5, 4, 7, 6]]
    assert npu.grid_boxes((9, 11), 2).tolist() == expected
    assert npu.grid_boxes([(9, 11), (4, 6)], (1, 2), 1.0).tolist() == [
        [[0, 0, 5, 9], [5, 0, 10, 9]],
        [[0, 0, 3, 4], [3, 0, 6, 4]],
    ]


def test_a_holes_side_is_a_float32_product():
    assert npu.grid_boxes((90, 90), 1, 0.7).tolist() == [[0, 0, 63, 63]]


def test_a_grid_finer_than_its_roi_stays_inside():
    boxes = npu.grid_boxes((9, 9), (1, 4), roi=(2, 3, 4, 4))
    assert boxes.tolist() == [[2, 3, 3, 4], [3, 3, 4, 4], [4, 3, 4, 4], [4, 3, 4, 4]]


def test_random_offsets_differ_by_image_and_hole_and_reach_all_of_the_cell():
    fixed, moved = (npu.grid_boxes([(40, 60)] * 8, 10, rng=rng) for rng in (None, 3))
    offsets = moved - fixed
    assert np.array_equal(offsets[..., :2], offsets[..., 2:])
    assert set(offsets[0, :, 0].tolist()) == {0, 1, 2, 3}
    assert set(offsets[0, :, 1].tolist()) == {0, 1, 2}
    assert len({image.tobytes() for image in offsets}) == 8
    assert np.array_equal(moved, npu.grid_boxes([(40, 60)] * 8, 10, rng=np.random.default_rng(3)))


def test_a_hole_that_spans_its_cell_on_one_axis_does_not_move():
    assert np.array_equal(npu.grid_boxes((4, 80), 4, rng=0), npu.grid_boxes((4, 80), 4))


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"grid": None}, ValueError, "exactly one of grid and boxes"),
        ({"boxes": []}, ValueError, "exactly one of grid and boxes"),
        ({"grid": 0}, ValueError, "at least 1"),
        ({"grid": 2.5}, TypeError, "integers"),
        ({"grid": 2000}, ValueError, "limit"),
        ({"ratio": 1.5}, ValueError, "from 0 to 1"),
        ({"ratio": float("nan")}, ValueError, "from 0 to 1"),
        ({"ratio": "half"}, TypeError, "a number"),
        ({"rng": -1}, ValueError, "seed"),
        ({"rng": "x"}, TypeError, "seed"),
        ({"rng": False}, TypeError, "seed"),
        ({"fill": [1, [2, 3], 4]}, ValueError, "differ in length"),
        ({"grid": None, "boxes": np.broadcast_to(1, (2, 2**30, 4))}, ValueError, "limit"),
        ({"grid": None, "boxes": np.broadcast_to(1, (2**30, 4))}, ValueError, "limit"),
        ({"grid": None, "boxes": [np.broadcast_to(1, (2**25, 4))] * 2}, ValueError, "limit"),
        ({"roi": [(0, 0, 4, 4)] * 3}, ValueError, "3 boxes, for 2 images"),
        ({"roi": (4, 4, 2, 6)}, ValueError, "ends before it starts"),
        ({"grid": None, "boxes": [[]] * 3}, ValueError, "3 lists, for 2 images"),
        ({"grid": None, "boxes": [(0, 0, 1.5, 2)]}, TypeError, "integers"),
        ({"grid": None, "boxes": [(0, 0, 1)]}, ValueError, "left, top, right, bottom"),
        ({"grid": None, "boxes": [(0, 0, 1, 1), (0,)]}, ValueError, "differ in length"),
        ({"grid": None, "boxes": 3}, TypeError, "list of boxes"),
        ({"grid": None, "boxes": [], "rng": 1}, ValueError, "rng"),
        ({"fill": 256}, ValueError, "uint8 cannot hold the fill 256"),
        ({"fill": -1}, ValueError, "cannot hold"),
        ({"fill": 0.5}, ValueError, "cannot hold"),
        ({"fill": float("nan")}, ValueError, "cannot hold"),
        ({"fill": (1, 2)}, ValueError, "each of 3 channels"),
        ({"fill": "random"}, TypeError, "real numbers"),
        ({"images": np.ones((8, 8, 3), np.float16), "fill": 1e5}, ValueError, "cannot hold"),
        ({"images": np.ones((8, 8, 3))}, TypeError, "astype"),
        ({"images": np.ones((8, 8), np.uint8)}, ValueError, "channel axis"),
        ({"images": np.ones((3, 8, 8), np.uint8)}, ValueError, "layout='NCHW'"),
        (
            {"images": np.ones((513, 2, 2), "f4"), "layout": "NCHW", "fill": np.arange(513)},
            ValueError,
            "limit is 512",
        ),
        ({"out_layout": "CHWN"}, ValueError, "NCHW, NHWC"),
        ({"out_layout": "NCHW"}, ValueError, "out has shape"),
        ({"variant": "in-place"}, ValueError, "needs out=images"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_written(arguments, error, cause):
    call = {"images": noise((2, 8, 8, 3)), "grid": 2, "device": "sim:npu1"} | arguments
    out = np.full_like(call["images"], 7)
    with pytest.raises(error, match=f"^grid_dropout: .*{cause}"):
        npu.grid_dropout(**call, out=out)
    assert (out == 7).all()


@pytest.mark.parametrize("sizes", [5, (1, 2, 3), (4, -1)])
def test_grid_boxes_refuses_bad_sizes(sizes):
    with pytest.raises(ValueError, match=r"^grid_boxes: sizes"):
        npu.grid_boxes(sizes, 2)


def test_the_boxes_of_a_batch_are_counted_before_they_are_made():
    images, many = np.ones((2**16, 1, 1, 1), np.uint8), [(0, 0, 1, 1)] * 2**16
    with pytest.raises(ValueError, match="boxes in the batch"):
        npu.grid_dropout(images, boxes=many, roi=many)
    with pytest.raises(ValueError, match="boxes in the batch"):
        npu.grid_boxes([(999, 999)] * 99, 999)


@pytest.mark.parametrize("variant", ["in-place", "stream", "shuffle"])
def test_a_variant_can_be_forced(variant, device):
    images = npu.asarray(noise((2, 9, 7, 3)), device=device)
    counts = check(images, [[(1, 1, 4, 5)], []], device, out=images, variant=variant)
    assert counts.variants == {variant}
