"""ONNX's own node tests for the operators that the array runs."""

import importlib

import numpy as np
import pytest
from onnx.backend.test.case import node as node_cases

import npu_ops as npu
from npu_ops.networks.report import reporting
from npu_ops.onnx import Backend

POOLS = [f"{scope}{kind}Pool" for scope in ("", "Global") for kind in ("Max", "Average", "Lp")]
OPERATORS = [*POOLS, "ScatterND", "Gemm", "MatMul", "Conv"]


def onnx_cases():
    # `collect_testcases` would take many seconds to make every other operator's cases too.
    state = np.random.get_state()
    for operator in OPERATORS:
        importlib.import_module(f"{node_cases.__name__}.{operator.lower()}")
    np.random.set_state(state)
    return node_cases._NodeTestCases


def is_3d_pool(case):
    return case.model.graph.node[0].op_type in POOLS and case.data_sets[0][0][0].ndim > 4


def norm_order(case):
    return next((each.i for each in case.model.graph.node[0].attribute if each.name == "p"), 2)


def cases(wanted):
    chosen = [pytest.param(case, id=case.name) for case in onnx_cases() if wanted(case)]
    assert chosen
    return pytest.mark.parametrize("case", chosen)


def run_and_compare(case):
    ((inputs, expected),) = case.data_sets
    with reporting(timed=False) as report:
        results = Backend.run_model(case.model, inputs)
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, case.rtol, case.atol, strict=True)
    return results, [each for each in report.placements if each.operator in OPERATORS]


@cases(lambda case: not is_3d_pool(case) and norm_order(case) == 2)
def test_passes_on_the_array(case):
    with npu.profile(timed=False) as counts:
        results, (placement,) = run_and_compare(case)
    assert placement.on_array or not results[0].size, placement.reason
    assert placement.on_array == bool(counts.dispatches)


@cases(lambda case: not is_3d_pool(case) and norm_order(case) != 2)
def test_other_norms_pass_on_the_cpu(case):
    _, (placement,) = run_and_compare(case)
    assert placement.reason == f"p is {norm_order(case)}, and the array pools with p = 2"


@cases(is_3d_pool)
def test_3d_pooling_is_refused_by_name(case):
    operator = case.model.graph.node[0].op_type
    with pytest.raises(ValueError, match=f"onnx: {operator} 'y' is 3-D pooling"):
        run_and_compare(case)
