"""Writes, views and strides, which must be as PyTorch has them."""

import torch
from torch.nn import functional as fn

import npu_ops as npu
from tests.networks.compiled import agrees, compile_for_array, on_array


def test_writes_through_aliases_keep_their_order():
    def aliased(x, weight):
        y = fn.conv2d(x, weight, padding=1)
        before = fn.max_pool2d(y, 2)
        y[:, 0].mul_(2)
        z = fn.conv2d(y, weight, padding=1)
        y.relu_()
        weight.add_(1)
        z += y
        x.copy_(z)
        return before, y, z, fn.conv2d(x, weight)

    report = agrees(aliased, torch.randn(1, 3, 6, 6), torch.randn(3, 3, 3, 3) / 4)
    assert on_array(report).count("convolution") == 3


def test_readers_of_strides_see_pytorchs_layout():
    def strided(x, weight):
        y = torch.cat([fn.conv2d(x, weight).sin(), fn.conv2d(x, weight)], 1)
        return y.view(2, -1), fn.conv2d(x, weight).as_strided((4, 4), (3, 1), 2)

    agrees(strided, torch.randn(2, 3, 6, 6), torch.randn(5, 3, 3, 3))


def test_axes_of_size_one_have_pytorchs_strides():
    def padded(x, weight):
        one_pixel, one_channel = fn.conv2d(x, weight), fn.conv2d(x, weight[:1, :, :1, :1])
        return one_pixel, one_channel, fn.pixel_shuffle(one_pixel, 2).view(2, -1)

    agrees(padded, torch.randn(2, 3, 3, 3), torch.randn(8, 3, 3, 3))


@torch.no_grad()
def test_a_product_does_not_fuse_across_a_write_to_what_may_be_its_input():
    def step(table, other, rows):
        before = other @ torch.ones(2, 2)
        table[rows] = 5
        return before.relu()

    compiled, table, rows = compile_for_array(step), torch.ones(3, 2), torch.tensor([1])
    compiled(table.clone(), table.clone(), rows)
    assert (compiled(table, table[:], rows) == 2).all()


def test_a_scatter_is_seen_through_another_input_that_aliases_it():
    def step(table, tail):
        table.index_add_(0, torch.tensor([3]), torch.ones(1, 2))
        return tail + 1

    table = torch.zeros(4, 2)
    assert compile_for_array(step)(table, table[2:]).tolist() == [[1, 1], [2, 2]]
    assert table[3].tolist() == [1, 1]


def test_a_scatter_into_an_input_runs_in_place():
    def step(cache, position, keys):
        cache[:, position] = keys
        return cache[:, :4] * 2

    cache, position, keys = torch.randn(2, 512, 16), torch.tensor([3]), torch.randn(2, 1, 16)
    with npu.profile(timed=False) as counts:
        agrees(step, cache, position, keys)
    assert counts.dispatches == 1
    assert counts.copied_bytes + counts.dram_bytes < cache.nbytes


def test_a_scatter_is_not_in_place_if_the_old_table_or_the_result_is_kept():
    def keeps_old(table, rows):
        old = table.clone()
        table[rows] = 1
        return old + table

    def keeps_result(table, rows):
        result = table.index_put((rows,), table.new_ones(()))
        table.copy_(result)
        return result.view(-1)

    table, rows = torch.zeros(4, 2), torch.tensor([1])
    agrees(keeps_old, table, rows)
    assert compile_for_array(keeps_result)(table, rows).data_ptr() != table.data_ptr()
