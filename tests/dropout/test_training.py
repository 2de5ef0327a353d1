import pickle

import numpy as np
import pytest
import torch
from PIL import Image

import npu_ops as npu
from tests.dropout.oracle import LAYOUTS, assert_same_bits, check, noise, relaid, sliced

BOXES = [[(0, 0, 3, 2), (5, 4, 9, 7)], [(2, 1, 4, 6)]]


def test_p_is_drawn_for_each_image_and_leaves_the_other_holes_where_they_were(device):
    images = noise((400, 8, 8, 1))
    every = npu.grid_dropout(images, 2, rng=1, device=device)
    some = npu.grid_dropout(images, 2, rng=1, p=0.25, device=device)
    changed = (some != images).any(axis=(1, 2, 3))
    assert 70 < changed.sum() < 130  # 3.5 deviations
    assert_same_bits(some[changed], every[changed])
    boxes = npu.grid_boxes([(8, 8)] * 400, 2, rng=1, p=0.25)
    assert_same_bits(some, sliced(images, boxes))
    assert_same_bits(npu.grid_dropout(images, 2, p=0, device=device), images)


def test_without_rng_each_call_draws_its_images_afresh():
    images = noise((100, 4, 4, 1))
    first, second = (npu.grid_dropout(images, 1, p=0.5)[:, 0, 0, 0] == 0 for _ in range(2))
    assert first.any()
    assert not np.array_equal(first, second)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"grid": 2, "p": 1.5}, "from 0 to 1"), ({"boxes": [], "p": 0.5}, "grid")],
)
def test_a_bad_p_is_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        npu.grid_dropout(noise((4, 4, 1)), **options)


def test_a_torch_generator_repeats_with_its_seed_and_moves_on():
    generator = torch.Generator().manual_seed(5)
    first, second = (npu.grid_boxes((64, 64), 4, rng=generator) for _ in range(2))
    assert not np.array_equal(first, second)
    images = noise((1, 64, 64, 3))
    result = npu.grid_dropout(images, 4, rng=generator.manual_seed(5))
    assert_same_bits(result, sliced(images, [first]))


@pytest.mark.parametrize(("dtype", "fill"), [("int32", -100), ("int64", 255), ("int64", -(2**40))])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_masks_of_wide_integers(dtype, fill, channels, layout, device):
    masks = np.ascontiguousarray(relaid(noise((2, 7, 9, channels), dtype), "NHWC", layout))
    options = {"fill": fill + np.arange(channels), "layout": layout}
    counts = check(masks, BOXES, device, **options)
    assert channels > 1 or counts.host_bytes == 0
    check(masks, BOXES, device, out_layout="NCHW", **options)
    masks = npu.asarray(masks, device=device)
    check(masks, BOXES, device, out=masks[::-1, ::-1, ::-1, ::-1], **options)
    check(masks, BOXES[::-1], device, out=masks, **options)
    swapped = np.empty(masks.shape, masks.dtype.newbyteorder())
    npu.grid_dropout(masks, boxes=BOXES, out=swapped, device=device, **options)
    assert np.array_equal(swapped, sliced(masks, BOXES, **options))


def test_a_list_of_small_integers_is_still_bytes():
    assert npu.grid_dropout([[[1], [2]]], 1).dtype == np.uint8


@pytest.mark.parametrize(
    ("image", "mask", "first_channel"),
    [
        (np.ones((16, 20, 3), np.uint8), np.zeros((16, 20), np.int64), np.s_[..., 0]),
        (Image.new("RGB", (20, 16), "white"), Image.new("L", (20, 16)), np.s_[..., 0]),
        (Image.new("L", (20, 16), "white"), np.zeros((16, 20, 1), np.int32), np.s_[...]),
        (torch.ones(3, 16, 20), torch.zeros(1, 16, 20, dtype=torch.int64), 0),
        (torch.ones(5, 3, 16, 20), torch.zeros(5, 16, 20, dtype=torch.int64), np.s_[:, 0]),
    ],
)
def test_the_transform_gives_a_mask_the_holes_of_its_image(image, mask, first_channel):
    transform = pickle.loads(pickle.dumps(npu.GridDropout(2, p=1, mask_fill=255)))
    result, labels = transform(image, mask)
    assert isinstance(result, torch.Tensor) == isinstance(image, torch.Tensor)
    holes = np.asarray(result)[first_channel] == 0
    assert holes.mean() == 0.25
    assert np.array_equal(np.asarray(labels).squeeze() == 255, holes)
    assert npu.GridDropout()(image, mask)[1] is mask


def test_the_transform_refuses_what_does_not_fit():
    with pytest.raises(ValueError, match="p must be from 0 to 1"):
        npu.GridDropout(p=2)
    with pytest.raises(ValueError, match=r"mask has shape \(8, 9\)"):
        npu.GridDropout(mask_fill=0)(noise((9, 8, 3)), noise((8, 9)))
    with pytest.raises(ValueError, match="layout='NCHW'"):
        npu.GridDropout()(noise((3, 8, 8)))


def test_spawned_workers_draw_different_holes():
    transform = npu.GridDropout(4, p=1, device="sim:npu2")
    images = torch.ones(4, 3, 32, 32)
    options = {"num_workers": 2, "multiprocessing_context": "spawn", "collate_fn": transform}
    results = list(torch.utils.data.DataLoader(images, batch_size=None, **options))
    assert [float(result.mean()) for result in results] == [0.75] * 4
    assert len({result.numpy().tobytes() for result in results}) == 4
