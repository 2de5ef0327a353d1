"""Runs ONNX models, through ONNX Runtime's interface or through ONNX's standard one."""

from npu_ops.onnx.backend import Backend, PreparedModel
from npu_ops.onnx.session import InferenceSession

__all__ = ["Backend", "InferenceSession", "PreparedModel"]
