"""Threads, forks and DataLoader workers."""

import multiprocessing
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import npu_ops as npu
from npu_ops import devices
from npu_ops.runtime import buffers
from npu_ops.simulator import device as simulator
from tests.faults.calls import CALLS, pool, whole_numbers

forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def test_eight_threads_mix_operators_and_shapes(device):
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(lambda turn: CALLS[turn % 4](device, turn % 20), range(48)))
    finally:
        sys.setswitchinterval(interval)


@forks
@pytest.mark.parametrize("lock", [buffers._listing, devices._opening, simulator._running])
def test_a_child_runs_though_another_thread_held_a_lock_at_the_fork(lock):
    def child():
        devices._opened.pop("sim:npu2")
        pool("sim:npu2", seed=5)

    def hold():
        with lock:
            held.set()
            forked.wait()

    pool("sim:npu2")
    held, forked = threading.Event(), threading.Event()
    threading.Thread(target=hold).start()
    held.wait()
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    forked.set()
    process.join(60)
    process.kill()
    assert process.exitcode == 0


def pooled_by_workers(images, device):
    def collate(batch):
        return npu.max_pool2d(np.stack(batch), 2, device=device)

    workers = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 120}
    return np.concatenate([*torch.utils.data.DataLoader(images, 2, collate_fn=collate, **workers)])


@forks
def test_forked_dataloader_workers_use_the_simulator_that_the_parent_opened():
    images = whole_numbers(0, 8, 3, 4, 6)
    pool("sim:npu2")
    expected = images.reshape(8, 3, 2, 2, 3, 2).max(axis=(3, 5))
    np.testing.assert_array_equal(pooled_by_workers(images, "sim:npu2"), expected)


@forks
def test_the_simulator_warns_once_that_an_npu_would_refuse_forked_children(monkeypatch, caplog):
    def warnings_of_a_child():
        def child():
            pool("sim:npu2"), pool("sim:npu2", seed=1)
            sys.exit(sum("get_context('spawn')" in message for message in caplog.messages))

        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join(60)
        return process.exitcode

    monkeypatch.setattr(devices, "_opened", {})
    assert warnings_of_a_child() == 0, "a child that opens the device itself works on an NPU too"
    pool("sim:npu2")
    assert [warnings_of_a_child(), warnings_of_a_child()] == [1, 0]


@forks
def test_forked_dataloader_workers_are_told_how_to_use_the_npu(laptop):
    pool("npu")
    with pytest.raises(npu.DeviceError, match="DataLoader takes as multiprocessing_context"):
        pooled_by_workers(whole_numbers(0, 2, 3, 4, 6), "npu")
    pool("npu", seed=1)
