from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npu_ops as npu
from tests.dropout.oracle import DTYPES, LAYOUTS, assert_same_bits, check, noise, relaid, sliced


class Placement(NamedTuple):
    """An NHWC view of a larger array, whose other elements are guards."""

    order: str
    parent_shape: tuple
    slices: tuple
    in_device: bool

    def parent(self, dtype, device, seed):
        values = np.ascontiguousarray(
            relaid(noise(self.parent_shape, dtype, seed), "NHWC", self.order)
        )
        return npu.asarray(values, device=device) if self.in_device else values

    def view(self, parent, layout):
        return relaid(relaid(parent, self.order, "NHWC")[self.slices], "NHWC", layout)


def placement(random, shape):
    sizes, slices = [], []
    for size in shape:
        before, after = random.choice([0, 0, 0, 1, 2, 4], 2) * (random.random() < 0.6)
        step = random.choice([1] * 12 + [2, -1, -1])
        end = before + (size - 1) * abs(step) + 1
        sizes.append(end + after)
        backwards = slice(end - 1, before - 1 if before else None, step)
        slices.append(slice(before, end, step) if step > 0 else backwards)
    order = random.choice(["NHWC"] * 5 + ["NCHW"] * 5 + ["NWHC", "CWHN", "CNHW", "NHCW"])
    return Placement(str(order), tuple(sizes), tuple(slices), random.random() < 0.9)


def random_boxes(random, height, width):
    corners = random.integers(-2, (width + 3, height + 3), (random.integers(7), 2, 2))
    return np.sort(corners, axis=1).reshape(-1, 4).tolist()


@settings(max_examples=10 * settings.default.max_examples)
@given(
    count=st.integers(1, 5),
    height=st.integers(1, 9) | st.integers(30, 80),
    width=st.integers(1, 9) | st.sampled_from([32, 61, 64, 100]),
    channels=st.sampled_from([1, 2, 3, 3, 4, 7]),
    dtype=st.sampled_from(DTYPES),
    layouts=st.tuples(st.sampled_from(LAYOUTS), st.sampled_from(LAYOUTS)),
    into=st.sampled_from(["new", "view", "itself"]),
    seed=st.integers(0, 2**32),
)
def test_any_views_agree_with_slicing_and_spare_their_guards(
    device, count, height, width, channels, dtype, layouts, into, seed
):
    random = np.random.default_rng(seed)
    shape, (layout, out_layout) = (count, height, width, channels), layouts
    boxes = [random_boxes(random, height, width) for _ in range(count)]
    shared = random.random() < 0.3
    fill = random.integers(100, size=random.choice([1, channels]))
    source = placement(random, shape)
    source_parent = source.parent(dtype, device, seed=1)
    target = source if into == "itself" else placement(random, shape)
    target_parent = source_parent if into == "itself" else target.parent(dtype, device, seed=2)
    images, out = source.view(source_parent, layout), target.view(target_parent, out_layout)

    expected = sliced(images, boxes[:1] * count if shared else boxes, fill, layout, out_layout)
    source_after, target_after = source_parent.copy(), target_parent.copy()
    if into != "new":
        target.view(target_after, out_layout)[...] = expected
    result = npu.grid_dropout(
        images,
        boxes=boxes[0] if shared else boxes,
        fill=fill,
        layout=layout,
        out_layout=out_layout,
        out=None if into == "new" else out,
        device=device,
    )
    assert_same_bits(result, expected)
    assert_same_bits(target_parent, target_after)
    assert_same_bits(source_parent, target_after if into == "itself" else source_after)


VIEWS = {
    "padded rows": ((3, 40, 64, 3), np.s_[:, :, :61]),
    "crop": ((3, 50, 64, 3), np.s_[:, 3:44, 5:58]),
    "crop of an odd width": ((3, 51, 67, 3), np.s_[:, 3:44, 5:58]),
    "RGB of RGBA": ((3, 50, 61, 4), np.s_[..., :3]),
    "RGB of ARGB": ((3, 50, 61, 4), np.s_[..., 1:]),
    "one channel": ((3, 50, 61, 3), np.s_[..., 1:2]),
    "3 channels of 67": ((2, 20, 31, 67), np.s_[..., :3]),
    "BGR": ((3, 50, 61, 3), np.s_[..., ::-1]),
    "every other row": ((3, 51, 61, 3), np.s_[:, ::2]),
    "batch backwards": ((3, 40, 64, 3), np.s_[::-1]),
    "long rows upside down": ((1, 70, 1400, 3), np.s_[:, ::-1]),
    "batch upside down": ((24, 70, 64, 3), np.s_[:, ::-1, 1:]),
    "mirrored": ((3, 50, 61, 3), np.s_[:, :, ::-1]),
    "half a turn, BGR of RGBA": ((24, 70, 64, 4), np.s_[:, ::-1, ::-1, 2::-1]),
}
BOXES = [(0, 0, 7, 3), (20, 9, 70, 12), (4, 10, 30, 14)]


@pytest.mark.parametrize("out_layout", LAYOUTS)
@pytest.mark.parametrize("name", VIEWS)
def test_the_array_reads_views_itself(name, out_layout, device):
    shape, chosen = VIEWS[name]
    images = npu.asarray(noise(shape), device=device)[chosen]
    fill = np.arange(images.shape[-1])
    counts = check(images, [BOXES] * len(images), device, fill=fill, out_layout=out_layout)
    assert counts.host_bytes == counts.copied_bytes == 0


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32"])
@pytest.mark.parametrize("out_layout", LAYOUTS)
def test_the_array_reads_flipped_planes_itself(out_layout, dtype, device):
    images = npu.asarray(noise((8, 3, 70, 100), dtype), device=device)[:, :, ::-1, :0:-1]
    options = {"fill": [1, 2, 3], "layout": "NCHW", "out_layout": out_layout}
    counts = check(images[:, :, :64], [BOXES] * 8, device, **options)
    assert counts.host_bytes == counts.copied_bytes == 0


@pytest.mark.parametrize(("shape", "chosen"), VIEWS.values(), ids=VIEWS)
def test_the_array_rewrites_views_in_place(shape, chosen, device):
    parent = npu.asarray(noise(shape), device=device)
    images, expected = parent[chosen], parent.copy()
    boxes, fill = [BOXES] * len(images), np.arange(images.shape[-1])
    expected[chosen] = sliced(images, boxes, fill)
    counts = check(images, boxes, device, fill=fill, out=images)
    assert_same_bits(parent, expected)
    assert (counts.variants, counts.host_bytes, counts.copied_bytes) == ({"in-place"}, 0, 0)


def test_in_place_with_rows_that_are_not_whole_pixels_apart(device):
    bitmap = npu.asarray(noise((30, 184)), device=device)
    images, padding = bitmap[:, :183].reshape(1, 30, 61, 3), bitmap[:, 183].copy()
    assert check(images, [BOXES], device, fill=[1, 2, 3], out=images).variants == {"in-place"}
    assert_same_bits(bitmap[:, 183], padding)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_in_place_moves_only_the_rows_with_holes(layout, device):
    images = npu.asarray(relaid(noise((2, 1000, 1001, 3)), "NHWC", layout), device=device)
    boxes = [[(5, 10, 9, 20), (0, 900, 50, 940)], [(7, 500, 8, 550)]]
    counts = check(images, boxes, device, layout=layout, out=images)
    each_way = 100 * 1001 * 3
    headers_and_padding = counts.cores * 3 * 4096
    assert 2 * each_way <= counts.dram_bytes <= 2 * each_way + headers_and_padding
    assert check(images, [[], []], device, layout=layout, out=images).dispatches == 0


def test_in_place_where_the_last_pixel_of_a_row_has_no_gap_after_it(device):
    parent = npu.asarray(noise((1, 6, 9, 1)), device=device)
    images = parent[:, :, ::2]
    check(images, [[(4, 1, 5, 3)]], device, out=images)


def test_in_place_on_images_that_start_at_different_bytes_of_a_word(device):
    records = npu.asarray(noise((4, 1 + 3 * 8 * 8)), device=device)
    images, labels = records[:, :-1].reshape(4, 3, 8, 8), records[:, -1].copy()
    check(images, [[(0, 0, 3, 2), (5, 6, 8, 8)]] * 4, device, layout="NCHW", out=images)
    assert_same_bits(records[:, -1], labels)


def test_in_place_with_more_bands_than_a_job_holds(device):
    images = npu.asarray(noise((40, 3, 200, 5)), device=device)
    tops = np.random.default_rng(0).integers(200, size=(40, 60))
    boxes = [[(1, top, 3, top + 1) for top in of_image] for of_image in tops]
    assert check(images, boxes, device, fill=[1, 2, 3], layout="NCHW", out=images).dispatches == 1


@pytest.mark.parametrize("crop", [np.s_[:], np.s_[:, :, 2:-1, 3:-2]])
def test_in_place_on_many_planes(crop, device):
    parent = npu.asarray(noise((2, 5, 300, 204)), device=device)
    images, expected = parent[crop], parent.copy()
    boxes = npu.grid_boxes([images.shape[2:]] * 2, 5, rng=0)
    expected[crop] = sliced(images, boxes, range(5), "NCHW")
    check(images, boxes, device, fill=range(5), layout="NCHW", out=images)
    assert_same_bits(parent, expected)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32"])
@pytest.mark.parametrize("chosen", [np.s_[..., ::-1], np.s_[:, :, ::-1]], ids=["BGR", "mirrored"])
def test_three_channels_backwards(chosen, dtype, device):
    images = npu.asarray(noise((2, 41, 77, 3), dtype), device=device)[chosen]
    assert check(images, [BOXES] * 2, device, fill=[1, 2, 3]).host_bytes == 0


def test_the_host_mirrors_rows_that_are_wider_than_a_tile(device):
    images = npu.asarray(noise((1, 40, 3840, 3)), device=device)[:, :, ::-1]
    counts = check(images, [[*BOXES, (1900, 7, 2100, 30)]], device)
    assert (counts.dispatches, counts.host_bytes) == (1, images.nbytes)


def test_the_array_writes_rows_of_whole_words_itself(device):
    parent = npu.asarray(noise((3, 50, 64, 3), seed=1), device=device)
    images, out = noise((3, 40, 52, 3)), parent[:, 2:42, 4:56]
    expected = parent.copy()
    expected[:, 2:42, 4:56] = sliced(images, [BOXES] * 3)
    counts = check(images, [BOXES] * 3, device, out=out)
    assert_same_bits(parent, expected)
    assert (counts.host_bytes, counts.copied_bytes) == (0, images.nbytes)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_host_writes_rows_that_share_words(layout, device):
    parent = npu.asarray(relaid(noise((4, 420, 512, 3), seed=1), "NHWC", layout), device=device)
    images, expected, crop = noise((4, 400, 501, 3)), parent.copy(), np.s_[:, 5:405, 1:502]
    boxes = [[*BOXES, (450, 30, 500, 90)]] * 4
    relaid(expected, layout, "NHWC")[crop] = sliced(images, boxes)
    out = relaid(relaid(parent, layout, "NHWC")[crop], "NHWC", layout)
    counts = check(images, boxes, device, out_layout=layout, out=out)
    assert_same_bits(parent, expected)
    assert counts.host_bytes == images.nbytes


def test_the_host_counts_what_the_dma_cannot_do(device):
    upside_down = npu.asarray(noise((2, 90, 41, 3)), device=device)[:, ::-1]
    assert check(upside_down, [BOXES] * 2, device).host_bytes == upside_down.nbytes


def test_wide_pixels_with_their_channels_backwards(device):
    images = npu.asarray(noise((2, 4, 8, 1500), np.float32), device=device)[..., ::-1]
    check(images, [BOXES] * 2, device, fill=3)
    check(images[..., ::2], [BOXES] * 2, device, fill=4, out=images[..., ::2])


def test_out_may_overlap_the_input(device):
    frames = npu.asarray(noise((5, 60, 64, 3)), device=device)
    check(frames[:-1], [BOXES] * 4, device, out=frames[1:])
    cube = npu.asarray(noise((1, 20, 20, 20)), device=device)
    check(cube, [BOXES], device, out_layout="NCHW", out=cube)


@pytest.mark.parametrize("in_device", [False, True])
def test_unusual_arrays(in_device, device):
    def placed(array):
        return npu.asarray(array, device=device) if in_device else array

    plain = np.arange(2 * 15 * 24 * 3, dtype=np.float32).reshape(2, 15, 24, 3)
    unaligned = placed(np.zeros(plain.nbytes + 1, np.uint8))[1:].view(np.float32)
    unaligned = unaligned.reshape(plain.shape)
    unaligned[...] = plain
    for axis in range(4):
        repeated = np.broadcast_to(placed(plain.take([0], axis)), plain.shape)
        check(repeated, [BOXES] * 2, device, fill=[1, 2, 3])
    check(unaligned, [BOXES] * 2, device, out=unaligned)
    swapped = placed(plain).byteswap(inplace=True).view(">f4") if in_device else plain.astype(">f4")
    npu.grid_dropout(swapped, boxes=BOXES, fill=5, out=swapped, device=device)
    assert np.array_equal(swapped, sliced(plain, [BOXES] * 2, 5))
