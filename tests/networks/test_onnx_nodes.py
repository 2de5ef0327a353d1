"""ONNX's own node tests: each that ONNX Runtime passes, and all for the array's operators."""

import warnings

import numpy as np
import onnx
import onnxruntime as ort
import pytest
import torch
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.runner import Runner

import npu_ops as npu
from npu_ops.networks.report import reporting
from npu_ops.onnx import Backend

POOLS = [f"{scope}{kind}Pool" for scope in ("", "Global") for kind in ("Max", "Average", "Lp")]
QUANTISED = ["QLinearConv", "QLinearMatMul", "ConvInteger", "MatMulInteger"]
OPERATORS = [*POOLS, *QUANTISED, "ScatterND", "Gemm", "MatMul", "Conv"]

# Its expected values come from a softmax that NumPy rounds to float16 at each step. ONNX Runtime
# comes within its tolerance of them by keeping in float32 what the graph declares float16.
ROUNDED_OTHERWISE = "test_attention_4d_causal_fp16_expanded"


@pytest.fixture(scope="module")
def cases():
    state = np.random.get_state()
    with warnings.catch_warnings(action="ignore"):
        collected = collect_testcases()
    np.random.set_state(state)
    return collected


class OneThread(ort.SessionOptions):
    """Starting and joining each session's threads would take most of these tests' time."""

    def __init__(self):
        super().__init__()
        self.log_severity_level, self.intra_op_num_threads = 4, 1


def arrays(values):
    return [
        numpy_helper.to_array(each) if isinstance(each, onnx.TensorProto) else each
        for each in values
    ]


def check(case, run):
    for inputs, expected in case.data_sets:
        given = [np.asarray(x) if isinstance(x, np.generic) else x for x in arrays(inputs)]
        Runner.assert_similar_outputs(arrays(expected), run(given), case.rtol, case.atol)


def passes_in_onnx_runtime(case):
    try:
        session = ort.InferenceSession(
            case.model.SerializeToString(), OneThread(), enable_fallback=0
        )
        names = [each.name for each in session.get_inputs()]
        check(case, lambda inputs: session.run(None, dict(zip(names, inputs, strict=True))))
    except Exception:
        return False
    return True


def test_all_that_onnx_runtime_passes(cases, monkeypatch):
    monkeypatch.setattr(ort, "SessionOptions", OneThread)
    passed, failures = 0, {}
    for case in cases:
        if case.name == ROUNDED_OTHERWISE:
            continue
        try:
            check(case, Backend.prepare(case.model).run)
            passed += 1
        except Exception as error:
            if passes_in_onnx_runtime(case):
                failures[case.name] = repr(error)[:300]
    assert not failures
    assert passed > 1800


def test_float16_attention_is_nearer_the_truth_than_its_expected_values(cases):
    (case,) = [each for each in cases if each.name == ROUNDED_OTHERWISE]
    ((inputs, (expected,)),) = case.data_sets
    wide = [torch.from_numpy(each).double() for each in inputs]
    truth = torch.nn.functional.scaled_dot_product_attention(*wide, is_causal=True).numpy()
    (result,) = Backend.run_model(case.model, inputs)
    assert np.abs(result / truth - 1).max() <= np.abs(expected / truth - 1).max() < case.rtol


def is_for_the_array(case):
    node, *others = case.model.graph.node
    if others or node.op_type not in OPERATORS:
        return False
    norm_order = next((each.i for each in node.attribute if each.name == "p"), 2)
    return norm_order == 2 and not (node.op_type in POOLS and case.data_sets[0][0][0].ndim > 4)


def test_the_arrays_operators_pass_on_the_array(cases):
    chosen = [*filter(is_for_the_array, cases)]
    assert {case.model.graph.node[0].op_type for case in chosen} >= {*OPERATORS} - {"GlobalLpPool"}
    for case in chosen:
        with npu.profile(timed=False) as counts, reporting(timed=False) as report:
            check(case, Backend.prepare(case.model).run)
        (placement,) = report.placements
        assert placement.on_array or not case.data_sets[0][1][0].size, (case.name, placement.reason)
        assert placement.on_array == bool(counts.dispatches), case.name
