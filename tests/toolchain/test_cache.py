import errno
import shutil
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from npu_ops.cli.main import make_app
from npu_ops.hardware.errors import BuildError
from npu_ops.toolchain.artifacts import chosen_bundle
from npu_ops.toolchain.cache import cached, entries

# Builds the entry of `look_up`, running the code in its first argument halfway through.
BUILDER = """
import os, sys, time
from npu_ops.toolchain.cache import cached

def build(folder):
    (folder / "program").write_text("wh")
    exec(sys.argv[1])
    (folder / "program").write_text("whole")

entry = cached("thing", ["key"], build)
print(entry.built, (entry.folder / "program").read_text())
"""


def look_up(key="key"):
    return cached("thing", [key], lambda folder: (folder / "program").write_text("whole"))


def start_builder(halfway):
    command = [sys.executable, "-c", BUILDER, halfway]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def test_an_entry_is_built_once_for_each_key():
    first, again, other = look_up(), look_up(), look_up("other")
    assert (first.built, again.built, other.built) == (True, False, True)
    assert first.folder == again.folder != other.folder


def test_eight_processes_build_an_entry_once():
    processes = [start_builder("time.sleep(1)") for _ in range(8)]
    outputs = sorted(process.communicate(timeout=120)[0] for process in processes)
    assert outputs == ["False whole\n"] * 7 + ["True whole\n"]


def test_a_killed_build_leaves_no_entry_and_is_swept_up(cache_folder):
    with start_builder("print('halfway', flush=True); time.sleep(600)") as process:
        assert process.stdout.readline() == "halfway\n"
        process.kill()
    assert entries() == []
    entry = look_up()
    assert entry.built
    assert list((cache_folder / "entries").iterdir()) == [entry.folder]


def test_a_full_disk_is_a_build_error_and_leaves_nothing(cache_folder):
    def build(folder):
        (folder / "program").write_text("wh")
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(BuildError, match=r"No space left.*NPU_OPS_CACHE"):
        cached("thing", ["key"], build)
    assert list((cache_folder / "entries").iterdir()) == []


def test_a_cache_folder_that_cannot_be_made_is_named(cache_folder):
    cache_folder.write_text("a file")
    with pytest.raises(BuildError, match="cannot build in the cache"):
        look_up()


def test_a_tilde_in_a_variable_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    for variable in ("NPU_OPS_CACHE", "NPU_OPS_BUNDLE"):
        monkeypatch.setenv(variable, "~/npu")
    assert look_up().folder.parents[1] == chosen_bundle() == tmp_path / "home" / "npu"


@pytest.mark.parametrize("name", ["program", "checksums.json"])
@pytest.mark.parametrize("content", [None, b"", b"whale", b"\xff\xfe\x00", b"{}"])
def test_a_damaged_entry_is_rebuilt(name, content):
    damaged = look_up().folder / name
    if content is None:
        damaged.unlink()
    else:
        damaged.write_bytes(content)
    entry = look_up()
    assert entry.built
    assert (entry.folder / "program").read_text() == "whole"


def test_a_file_in_place_of_an_entry_is_replaced():
    folder = look_up().folder
    shutil.rmtree(folder)
    folder.touch()
    assert look_up().built


def test_an_entry_is_as_readable_as_the_cache_and_is_found_without_writing(cache_folder):
    """So that one user can fill a cache, in an image for one, that another only reads."""
    folder = look_up().folder
    assert folder.stat().st_mode == folder.parent.stat().st_mode
    shutil.rmtree(cache_folder / "locks")
    (cache_folder / "locks").touch()
    assert not look_up().built


def test_the_command_shows_the_cache_and_clears_only_what_is_ours(cache_folder):
    name = look_up().folder.name
    look_up("other")
    killed_build = look_up("third").folder
    (killed_build / "checksums.json").unlink()
    killed_build.rename(f"{killed_build}.0123abcd")
    bystander = cache_folder / "entries" / "diary.txt"
    bystander.write_text("mine")
    shown = CliRunner().invoke(make_app(), ["cache"]).stdout
    assert name in shown
    assert "2 entries" in shown
    assert "removed 2 entries" in CliRunner().invoke(make_app(), ["cache", "--clear"]).stdout
    assert list(bystander.parent.iterdir()) == [bystander]
