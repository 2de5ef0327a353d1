"""`torch.compile(model, backend="npu_ops")`."""

from npu_ops.torch.compiler import backend, report

__all__ = ["backend", "report"]
