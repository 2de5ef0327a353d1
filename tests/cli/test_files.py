import os

import numpy as np
import pytest
from ml_dtypes import bfloat16

from npu_ops.cli.files import read_array, write_array, written_whole
from npu_ops.cli.pictures import read_picture

VALUES = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
def test_npy_reads_in_every_version_order_and_endianness(tmp_path, version, order, dtype):
    path = tmp_path / "données 1.npy"
    with path.open("wb") as file:
        np.lib.format.write_array(file, VALUES.astype(dtype, order), version)
    assert np.array_equal(read_array(path), VALUES)


@pytest.mark.parametrize("array", [VALUES.astype(bfloat16), VALUES[:0], np.array(3, np.int8)])
def test_arrays_survive_a_round_trip(tmp_path, array):
    write_array(tmp_path / "a.npy", array)
    back = read_array(tmp_path / "a.npy")
    assert back.dtype == array.dtype and np.array_equal(back, array)


def pickled(path):
    np.save(path, np.array([{}]), allow_pickle=True)


def truncated(path):
    np.save(path, VALUES)
    path.write_bytes(path.read_bytes()[:-4])


def boastful(path):
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)}
        np.lib.format.write_array_header_1_0(file, header)


def empty_file(path):
    path.touch()


def missing(path):
    assert not path.exists()


@pytest.mark.parametrize("read", [read_array, read_picture])
@pytest.mark.parametrize("spoil", [pickled, truncated, boastful, empty_file, missing])
def test_a_bad_file_is_refused_by_name(tmp_path, spoil, read):
    spoil(tmp_path / "bad.npy")
    with pytest.raises(ValueError, match=r"cannot read .*bad\.npy: \S"):
        read(tmp_path / "bad.npy")


def test_a_failed_write_keeps_the_old_file_and_leaves_nothing(tmp_path):
    path = tmp_path / "result.npy"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), written_whole(path) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_private_file_stays_private_when_it_is_replaced(tmp_path):
    path = tmp_path / "result.npy"
    path.touch(0o600)
    mode = path.stat().st_mode
    write_array(path, VALUES)
    assert path.stat().st_mode == mode


@pytest.mark.skipif(os.name != "posix", reason="making a link takes a privilege")
def test_a_link_is_written_through(tmp_path):
    link, target = tmp_path / "latest.npy", tmp_path / "result.npy"
    link.symlink_to(target)
    write_array(link, VALUES)
    assert link.is_symlink() and np.array_equal(np.load(target), VALUES)
