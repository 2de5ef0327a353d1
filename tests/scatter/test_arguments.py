import numpy as np
import pytest
from typer.testing import CliRunner

import npu_ops as npu
from npu_ops.cli.main import make_app
from npu_ops.hardware.formats import F32
from tests.scatter.oracle import assert_same, expected, random_values

GOOD = {"indices": [[1], [2]], "updates": np.ones((2, 3), F32)}


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"indices": [[1], [4]]}, IndexError, r"indices\[1\] is \(4,\).*shape \(4, 3\)"),
        ({"indices": [[-5], [9]]}, IndexError, r"indices\[0\] is \(-5,\)"),
        ({"indices": [[[0, 3]]], "updates": [[1]]}, IndexError, r"indices\[0, 0\] is \(0, 3\)"),
        ({"indices": [[0], [2**32 + 1]]}, IndexError, "4294967297"),
        ({"indices": np.array([[0], [2**64 - 1]], np.uint64)}, IndexError, "18446744073709551615"),
        ({"indices": [[0], [2**70]]}, IndexError, str(2**70)),
        ({"updates": [[1, 2, 3], [4]]}, ValueError, "updates.*differ in length"),
        ({"indices": [[1.0], [2.0]]}, TypeError, "integer type"),
        ({"indices": [[True], [False]]}, TypeError, "integer type"),
        ({"indices": np.ma.array([[1], [2]])}, TypeError, "mask"),
        ({"indices": [[1], [2, 0]]}, ValueError, "differ in length"),
        ({"indices": 1}, ValueError, "scalar"),
        ({"indices": [0, 1, 2]}, ValueError, "addresses 3 axes"),
        ({"indices": np.broadcast_to(0, (2**28 + 1, 1))}, ValueError, "limit"),
        ({"updates": np.ones(3, F32)}, ValueError, r"need \(2, 3\)"),
        ({"updates": np.ones((2, 3))}, TypeError, "updates is float64"),
        ({"reduction": "mean"}, ValueError, "reduction is 'mean'"),
        ({"mode": "clip"}, ValueError, "mode is 'clip'"),
        ({"variant": "fast"}, ValueError, "variant is 'fast'"),
        ({"out": np.zeros((3, 4), F32)}, ValueError, "out has shape"),
        ({"data": (4, -3)}, ValueError, "negative size"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_written(changes, error, message):
    data = np.zeros((4, 3), F32)
    with pytest.raises(error, match=f"^scatter_nd: .*{message}"):
        npu.scatter_nd(**{"data": data, "out": data} | GOOD | changes, device="sim:npu1")
    assert not data.any()


@pytest.mark.parametrize("dtype", ["i1", "u1", ">i2", "u4", "u8"])
def test_narrow_indices_reach_the_far_end_of_a_long_table(device, dtype):
    indices = np.array([[127, 127], [0, 5]], dtype)
    result = npu.scatter_nd(np.zeros((128, 300), np.int8), indices, [1, 2], device=device)
    assert np.argwhere(result).tolist() == [[0, 5], [127, 127]]


@pytest.mark.parametrize("huge", [2**62, 2**63, np.uint64(2**64 - 1), 2**70])
def test_drop_skips_negative_and_huge_indices(device, huge):
    indices = [[-1], [huge], [1], [-(2**63)], [3]]
    result = npu.scatter_nd(
        np.zeros(3, np.int32), indices, [1, 2, 3, 4, 5], mode="drop", device=device
    )
    assert result.tolist() == [0, 3, 0]


def test_nothing_to_do_needs_no_run(device):
    data = np.arange(6, dtype=F32).reshape(2, 3)
    with npu.profile(timed=False) as counts:
        result = npu.scatter_nd(data, np.empty((0, 1), int), np.empty((0, 3), F32), device=device)
        hollow = npu.scatter_nd(data[:, :0], [[1]], np.empty((1, 0), F32), device=device)
    assert_same(result, data)
    assert not np.shares_memory(result, data)
    assert (hollow.shape, counts.dispatches) == ((2, 0), 0)
    with pytest.raises(IndexError):
        npu.scatter_nd(data[:0], [[0]], data[:1], device=device)


def unaligned(array):
    moved = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "disguise",
    [
        np.asfortranarray,
        unaligned,
        read_only,
        lambda array: array[::-1].copy()[::-1],
        lambda array: array.astype(array.dtype.newbyteorder()),
    ],
)
def test_any_ordinary_array_gives_the_clean_result(device, disguise):
    rng = np.random.default_rng(0)
    data, updates = random_values(rng, (5, 4, 3), np.int16), random_values(rng, (6, 3), np.int16)
    indices = rng.integers(0, 4, (6, 2))
    wanted = expected(data, indices, updates, "add")
    table, *rest = map(disguise, (data, indices, updates))
    assert_same(npu.scatter_nd(table, *rest, "add", device=device), wanted)
    if table.flags.writeable:
        assert npu.scatter_nd(table, *rest, "add", out=table, device=device) is table
        assert np.array_equal(table, wanted)


@pytest.mark.parametrize("resident", [False, True])
def test_of_a_byte_swapped_table_only_the_addressed_slices_are_copied(device, resident):
    memory = npu.empty((1000, 4), F32, device=device) if resident else np.empty((1000, 4), F32)
    table = memory.view(F32.newbyteorder())
    table[...] = 1
    update = np.full((1, 4), 2, F32)
    assert npu.scatter_nd(table, [[5]], update, "add", device=device).sum() == 4008
    with npu.profile(timed=False) as counts:
        npu.scatter_nd(table, [[5]], update, "add", out=table, device=device)
    assert (table[5].tolist(), table.sum()) == ([3] * 4, 4008)
    assert counts.copied_bytes <= 3 * update.nbytes


@pytest.mark.parametrize("view", [np.s_[1:6], np.s_[4:7], np.s_[4:8], np.s_[::2], np.s_[:, 1:]])
@pytest.mark.parametrize("variant", ["sparse", "dense"])
def test_in_place_on_a_view_changes_nothing_around_it(device, view, variant):
    wanted = np.arange(50, dtype=np.int8).reshape(10, 5)
    whole = npu.asarray(wanted, device=device)
    updates = np.broadcast_to(np.int8(3), whole[view][:2].shape)
    npu.scatter_nd(
        whole[view], [[0], [-1]], updates, "sub", out=whole[view], device=device, variant=variant
    )
    wanted[view][[0, -1]] -= 3
    assert_same(whole, wanted)


@pytest.mark.parametrize("resident", [False, True])
def test_data_may_be_a_read_only_view_of_out(device, resident):
    out = npu.asarray(np.ones((4, 3), F32), device=device) if resident else np.ones((4, 3), F32)
    data = out.view()
    data.flags.writeable = False
    assert npu.scatter_nd(data, **GOOD, reduction="add", out=out, device=device) is out
    assert out.tolist() == [[1] * 3, [2] * 3, [2] * 3, [1] * 3]


@pytest.mark.parametrize("resident", [False, True])
def test_out_may_overlap_the_inputs(device, resident):
    start = random_values(np.random.default_rng(1), (9, 4096), np.int32)
    indices = np.arange(8)[::-1, None]
    for data, out in ((np.s_[:8], np.s_[:8]), (np.s_[:8], np.s_[1:])):
        whole = npu.asarray(start, device=device) if resident else start.copy()
        npu.scatter_nd(whole[data], indices, whole[1:], "sub", out=whole[out], device=device)
        assert_same(whole[out], expected(start[data], indices, start[1:], "sub"))


def test_calls_link_inside_a_compiled_function(device):
    rng = np.random.default_rng(2)
    start, updates = random_values(rng, (9, 8), np.int32), random_values(rng, (3, 8), np.int32)
    table, indices = npu.asarray(start, device=device), np.array([[7], [2], [7]])

    @npu.compile
    def step(table, indices, updates):
        npu.scatter_nd(table, indices, updates, "add", out=table, device=device)
        return npu.scatter_nd(table, [[0]], table[2:3])

    with npu.profile(timed=False) as counts:
        result = step(table, indices, updates)
    added = expected(start, indices, updates, "add")
    assert_same(table, added)
    assert_same(result, expected(added, np.array([[0]]), added[2:3], "update"))
    assert counts.dispatches == 1


def test_command_line(device, tmp_path):
    arrays = {"data": np.ones(3, F32), "indices": [[2], [7], [2]], "updates": F32.type([1, 2, 3])}
    for name, array in arrays.items():
        np.save(tmp_path / name, array)
    paths = [str(tmp_path / f"{name}.npy") for name in (*arrays, "out")]
    options = ["--reduction", "add", "--mode", "drop", "--device", device]
    assert CliRunner().invoke(make_app(), ["run", "scatter-nd", *paths, *options]).exit_code == 0
    assert np.load(paths[-1]).tolist() == [1, 1, 5]
