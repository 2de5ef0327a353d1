"""NumPy operators for the NPU in AMD Ryzen AI laptops.

Every operator takes NumPy arrays or PyTorch's CPU tensors, and these keyword arguments:

- `out` is an array of the result's shape and type to write into. It may overlap an input, and no
  byte outside it changes.
- `device` is "npu", "sim:npu1", "sim:npu2" or "auto". The default is `NPU_OPS_DEVICE`, or else
  "auto", which takes the NPU if the machine has one and otherwise "sim:npu2".
- `variant`, where an operator has it, forces one of the ways to run it that `npu-ops list` shows.

A bad argument raises `ValueError`, `TypeError` or `IndexError` before anything is written. Every
other failure is an `NpuError`. Each function's examples assume these imports:

    import numpy as np
    import npu_ops as npu
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ml_dtypes import bfloat16 as bfloat16

    from npu_ops import post as post
    from npu_ops.devices import is_available as is_available
    from npu_ops.hardware.errors import BuildError as BuildError
    from npu_ops.hardware.errors import DeviceError as DeviceError
    from npu_ops.hardware.errors import HardwareRuleError as HardwareRuleError
    from npu_ops.hardware.errors import NpuError as NpuError
    from npu_ops.operators.calls.compiling import compile as compile
    from npu_ops.operators.convolution.functions import pack_conv2d as pack_conv2d
    from npu_ops.operators.packed import PackedWeight as PackedWeight
    from npu_ops.operators.products.linear import pack_linear as pack_linear
    from npu_ops.operators.products.matmul import pack as pack
    from npu_ops.operators.quantisation.tensors import Quantised as Quantised
    from npu_ops.operators.signatures import asarray as asarray
    from npu_ops.operators.signatures import avg_pool2d as avg_pool2d
    from npu_ops.operators.signatures import cat as cat
    from npu_ops.operators.signatures import conv2d as conv2d
    from npu_ops.operators.signatures import element_wise as element_wise
    from npu_ops.operators.signatures import empty as empty
    from npu_ops.operators.signatures import gemm as gemm
    from npu_ops.operators.signatures import global_avg_pool2d as global_avg_pool2d
    from npu_ops.operators.signatures import global_max_pool2d as global_max_pool2d
    from npu_ops.operators.signatures import grid_boxes as grid_boxes
    from npu_ops.operators.signatures import grid_dropout as grid_dropout
    from npu_ops.operators.signatures import interpolate as interpolate
    from npu_ops.operators.signatures import l2_pool2d as l2_pool2d
    from npu_ops.operators.signatures import layer_norm as layer_norm
    from npu_ops.operators.signatures import linear as linear
    from npu_ops.operators.signatures import matmul as matmul
    from npu_ops.operators.signatures import max_pool2d as max_pool2d
    from npu_ops.operators.signatures import pad as pad
    from npu_ops.operators.signatures import rms_norm as rms_norm
    from npu_ops.operators.signatures import rms_pool2d as rms_pool2d
    from npu_ops.operators.signatures import (
        scaled_dot_product_attention as scaled_dot_product_attention,
    )
    from npu_ops.operators.signatures import scatter_nd as scatter_nd
    from npu_ops.operators.signatures import softmax as softmax
    from npu_ops.runtime.profiling import profile as profile
    from npu_ops.transforms import GridDropout as GridDropout

    __version__: str

# Names load on first use, which keeps `import npu_ops` quick.
_NAMES_BY_MODULE = {
    "devices": ("is_available",),
    "hardware.errors": ("BuildError", "DeviceError", "HardwareRuleError", "NpuError"),
    "operators.maps.arranging": ("cat", "interpolate", "pad"),
    "operators.language.attention": ("scaled_dot_product_attention",),
    "operators.calls.compiling": ("compile",),
    "operators.convolution.functions": ("conv2d", "pack_conv2d"),
    "operators.dropout.functions": ("grid_boxes", "grid_dropout"),
    "operators.maps.element_wise": ("element_wise",),
    "operators.products.linear": ("linear", "matmul", "pack_linear"),
    "operators.products.matmul": ("gemm", "pack"),
    "operators.language.norms": ("layer_norm", "rms_norm", "softmax"),
    "operators.operands": ("asarray", "empty"),
    "operators.packed": ("PackedWeight",),
    "operators.pooling.functions": (
        "avg_pool2d",
        "global_avg_pool2d",
        "global_max_pool2d",
        "l2_pool2d",
        "max_pool2d",
        "rms_pool2d",
    ),
    "operators.quantisation.tensors": ("Quantised",),
    "operators.scatter.functions": ("scatter_nd",),
    "runtime.profiling": ("profile",),
    "transforms": ("GridDropout",),
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
_TAKE_NO_TENSORS = ("compile", "PackedWeight", "Quantised")
# These make no step, or make theirs from random numbers or from many values.
_NOT_REPLAYED = ("asarray", "empty", "grid_", "pack", "scatter_nd")
_SUBMODULES = ("onnx", "post", "torch")

# A star import must not hide the built-in `compile`.
__all__ = [*(name for name in _MODULE_OF if name != "compile"), "bfloat16", "post"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return importlib.import_module(f"{__name__}.{name}")
        if name == "bfloat16":
            return importlib.import_module("ml_dtypes").bfloat16
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version("npu-ops")
        if name not in _MODULE_OF:
            raise _unknown(name)
        value = getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
        if _MODULE_OF[name].startswith("operators.") and name not in _TAKE_NO_TENSORS:
            from npu_ops.operators.calls.replays import replaying
            from npu_ops.operators.calls.tensors import taking_tensors

            value = taking_tensors(value if name.startswith(_NOT_REPLAYED) else replaying(value))
        globals()[name] = value
        return value

    def _unknown(name: str) -> AttributeError:
        from npu_ops.suggestions import no_attribute

        # Tools probe a module for private names, which must not load NumPy.
        if not name.startswith("_"):
            step = vars(importlib.import_module(f"{__name__}.post")).get(name)
            if getattr(step, "__module__", None) == f"{__name__}.post":
                return AttributeError(
                    f"module {__name__!r} has no attribute {name!r}; pass npu_ops.post.{name}(...) "
                    "to npu_ops.element_wise, or as a product's post_ops"
                )
        return no_attribute(__name__, name, __dir__())

    def __dir__() -> list[str]:
        return sorted({*__all__, *_MODULE_OF, "__version__"})
