"""The public operators as a type checker must see them: they give tensors for tensors.

Without PyTorch, calls on arrays keep their types.
"""

# A tensor is array-like too, so the overloads overlap and their order decides.
# mypy: disable-error-code="overload-overlap"

from collections.abc import Callable
from typing import Any, Literal, ParamSpec, Protocol, overload

from torch import Tensor

from npu_ops.hardware.formats import Array
from npu_ops.operators import operands
from npu_ops.operators.convolution import functions as convolution
from npu_ops.operators.dropout import functions as dropout
from npu_ops.operators.language import attention, norms
from npu_ops.operators.maps import arranging
from npu_ops.operators.maps import element_wise as steps
from npu_ops.operators.pooling import functions as pooling
from npu_ops.operators.products import linear as layers
from npu_ops.operators.products import matmul as products
from npu_ops.operators.scatter import functions as scatter

_P = ParamSpec("_P")

class _FromTorch(Protocol):
    """A tensor or a dtype, and no NumPy array. Naming them would match anything without PyTorch."""

    @property
    def is_floating_point(self) -> object: ...

class Operator(Protocol[_P]):
    @overload
    def __call__(self, first: _FromTorch, /, *args: Any, **kwargs: Any) -> Tensor: ...
    @overload
    def __call__(self, first: Any, second: _FromTorch, /, *args: Any, **kwargs: Any) -> Tensor: ...
    @overload
    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> Array: ...

class MaxPool(Protocol[_P]):
    @overload
    def __call__(
        self, x: _FromTorch, *args: Any, return_indices: Literal[True], **kwargs: Any
    ) -> tuple[Tensor, Tensor]: ...
    @overload
    def __call__(self, x: _FromTorch, *args: Any, **kwargs: Any) -> Tensor: ...
    @overload
    def __call__(
        self, *args: Any, return_indices: Literal[True], **kwargs: Any
    ) -> tuple[Array, Array]: ...
    @overload
    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> Array: ...

def _operator(function: Callable[_P, Array]) -> Operator[_P]: ...
def _max_pool(function: Callable[_P, Any]) -> MaxPool[_P]: ...

asarray = _operator(operands.asarray)
avg_pool2d = _operator(pooling.avg_pool2d)
cat = _operator(arranging.cat)
conv2d = _operator(convolution.conv2d)
element_wise = _operator(steps.element_wise)
empty = _operator(operands.empty)
gemm = _operator(products.gemm)
global_avg_pool2d = _operator(pooling.global_avg_pool2d)
global_max_pool2d = _operator(pooling.global_max_pool2d)
grid_boxes = _operator(dropout.grid_boxes)
grid_dropout = _operator(dropout.grid_dropout)
interpolate = _operator(arranging.interpolate)
l2_pool2d = _operator(pooling.l2_pool2d)
max_pool2d = _max_pool(pooling.max_pool2d)
pad = _operator(arranging.pad)
rms_pool2d = _operator(pooling.rms_pool2d)
scatter_nd = _operator(scatter.scatter_nd)
layer_norm = _operator(norms.layer_norm)
linear = _operator(layers.linear)
matmul = _operator(layers.matmul)
rms_norm = _operator(norms.rms_norm)
scaled_dot_product_attention = _operator(attention.scaled_dot_product_attention)
softmax = _operator(norms.softmax)
