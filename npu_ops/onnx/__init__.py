"""Runs ONNX models, through ONNX Runtime's interface or through ONNX's standard one."""

# With these, `import npu_ops.onnx as ort` can take the place of `import onnxruntime as ort`.
from onnxruntime import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    get_available_providers,
    set_default_logger_severity,
)

from npu_ops.onnx.backend import Backend, PreparedModel
from npu_ops.onnx.session import InferenceSession

__all__ = [
    "Backend",
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "PreparedModel",
    "RunOptions",
    "SessionOptions",
    "get_available_providers",
    "set_default_logger_severity",
]
