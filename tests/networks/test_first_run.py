"""A model's first run, and a script that was written for ONNX Runtime."""

import os

import numpy as np
import onnxruntime
import pytest
import torch

import npu_ops as npu
from npu_ops import devices
from npu_ops.networks import report, timing
from tests.aie_api.harness import timed_compiler
from tests.networks.compiled import compile_for_array
from tests.networks.test_onnx_runtime import model_of
from tests.pipeline.builds import build_in_pairs

ONES = np.ones((4, 4), np.float32)
LINEAR = model_of("net (float[4, 4] x) => (y) { a = MatMul (x, w)  y = Sin (a) }", w=ONES)


def test_all_parts_build_at_once_and_only_in_the_first_run(monkeypatch):
    # The second product is empty, and needs no program, unless the first one's values are known.
    graph = """net (float[4, 4] x) => (y) {
        a = MatMul (x, w)  at = NonZero (a)  b = Cast <to = 10> (at)
        c = Transpose (b)  y = MatMul (c, v)
    }"""
    monkeypatch.setattr(devices, "_opened", {})
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    build_in_pairs(monkeypatch)
    session = npu.onnx.InferenceSession(model_of(graph, w=ONES, v=np.eye(2, dtype=np.float16)))
    for builds in (2, 0):
        with npu.profile(timed=False) as counts:
            (y,) = session.run(None, {"x": ONES})
        assert np.array_equal(y, np.argwhere(ONES))
        assert (counts.builds, counts.dispatches) == (builds, 2)


def test_a_part_takes_a_later_parts_program_from_the_first_run():
    graph = """net (float[1, 4, 8, 8] x) => (y) {
        a = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x)  b = Sin (a)  y = MatMul (b, w)
    }"""
    session = npu.onnx.InferenceSession(model_of(graph, w=ONES))
    feeds = {"x": np.ones((1, 4, 8, 8), np.float32)}
    with npu.profile(timed=False) as counts:
        needed = {program.name for program in session.array_programs(feeds)}
    assert counts.dispatches == 0
    for _ in range(2):
        with npu.profile(timed=False) as counts:
            session.run(None, feeds)
        assert counts.programs == needed


def test_a_first_run_calls_a_custom_operator_once():
    calls = []

    @torch.library.custom_op("npu_ops_tests::noted", mutates_args=())
    def noted(x: torch.Tensor) -> torch.Tensor:
        calls.append(x.clone())
        return x + 1

    noted.register_fake(torch.empty_like)
    x = torch.ones(4, 4)
    with torch.no_grad():
        assert (compile_for_array(lambda x: noted(x @ x) @ x)(x) == 20).all()
    assert len(calls) == 1


def test_the_total_is_the_runs_and_the_syncs_when_the_host_takes_no_time(monkeypatch):
    timed_compiler()
    monkeypatch.setattr(report, "now_us", float)
    monkeypatch.setattr(timing, "now_us", float)
    monkeypatch.setattr("npu_ops.runtime.device.time", type("Clock", (), {"perf_counter": float}))
    session = npu.onnx.InferenceSession(LINEAR)
    told = session.report({"x": ONES})
    with npu.profile() as counts:
        session.run(None, {"x": ONES})
    assert told.array_us == pytest.approx(counts.modelled_us - counts.busy_us["host"], rel=0.02)
    assert counts.sync_us and told.total_us - told.array_us == pytest.approx(counts.sync_us)


def test_a_script_for_onnx_runtime_needs_only_its_import_changed(monkeypatch):
    def script(ort):
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        providers = [each for each in ort.get_available_providers() if "CPU" in each]
        session = ort.InferenceSession(LINEAR.SerializeToString(), options, providers=providers)
        feeds = {session.get_inputs()[0].name: ONES}
        return session.get_providers(), *session.run(None, feeds, ort.RunOptions())

    def run(self, *arguments, real=onnxruntime.InferenceSession.run):
        threads.append(self.get_session_options().intra_op_num_threads)
        return real(self, *arguments)

    expected, threads = script(onnxruntime), []
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", run)
    providers, y = script(npu.onnx)
    np.testing.assert_allclose(y, expected[1], rtol=1e-6)
    assert (providers, set(threads)) == (expected[0], {1})
    with pytest.raises(TypeError, match="sess_options is 'npu'"):
        npu.onnx.InferenceSession(LINEAR, "npu")
