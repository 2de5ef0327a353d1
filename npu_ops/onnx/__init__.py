"""An ONNX backend, with ONNX's standard interface."""

from npu_ops.onnx.backend import Backend, PreparedModel

__all__ = ["Backend", "PreparedModel"]
