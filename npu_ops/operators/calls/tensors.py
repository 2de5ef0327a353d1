"""Lets every operator take PyTorch tensors and return them. Nothing here imports PyTorch."""

import dataclasses
import functools
import inspect
import re
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from npu_ops.hardware.formats import BF16, I16, Array, dtype_named
from npu_ops.pipeline.traced import Traced

if TYPE_CHECKING:
    from torch import Tensor

_ASTYPE = re.compile(r"\.astype\('(\w+)'\)")


def array_view(name: str, tensor: "Tensor") -> Array:
    """The tensor's own memory, whether or not it needs gradients."""
    torch = sys.modules["torch"]
    if not tensor.is_cpu:
        raise TypeError(f"{name} is on {tensor.device}; only tensors on the CPU are taken")
    try:
        if tensor.dtype is torch.bfloat16:
            return tensor.detach().view(torch.int16).numpy().view(BF16)
        return tensor.detach().numpy()
    except (RuntimeError, TypeError) as error:
        cause = str(error).partition("\n")[0]
        raise TypeError(f"{name} is not a plain tensor: {cause}") from None


def checked_array_view(subject: str, tensor: "Tensor") -> Array:
    """The tensor's own memory, unless that would lose its gradients."""
    torch = sys.modules["torch"]
    has_tangent = torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None
    if has_tangent or (tensor.requires_grad and torch.is_grad_enabled()):
        raise ValueError(
            f"{subject} needs gradients, which the array does not compute; "
            "detach it, or make the call inside torch.no_grad()"
        )
    return array_view(subject, tensor)


def mark_written(out: object) -> None:
    """Autograd must learn that a tensor which it saved has changed."""
    if (torch := sys.modules.get("torch")) and isinstance(out, torch.Tensor):
        torch.autograd.graph.increment_version(out)


def tensor_view(array: Array) -> "Tensor":
    """A tensor in the array's memory, which it keeps alive."""
    torch = sys.modules["torch"]
    is_bf16 = array.dtype == BF16
    tensor: Tensor = torch.from_numpy(array.view(I16) if is_bf16 else array)
    return tensor.view(torch.bfloat16) if is_bf16 else tensor


def taking_tensors(function: Callable[..., Any]) -> Callable[..., Any]:
    """The operator, returning tensors if any argument is a tensor or a PyTorch dtype."""
    parameters = inspect.signature(function).parameters.values()
    positional = [each.name for each in parameters if each.kind is not each.KEYWORD_ONLY]
    steps_come_last, joins = positional[-1:] == ["post_ops"], positional[:1] == ["tensors"]

    @functools.wraps(function)
    def operator(*args: Any, **kwargs: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch is None:
            return function(*args, **kwargs)
        if torch.compiler.is_dynamo_compiling():
            # Dynamo would turn the NumPy inside the operator into PyTorch's operations.
            return torch.compiler.disable(operator)(*args, **kwargs)
        if steps_come_last and len(args) == len(positional):
            return operator(*args[:-1], post_ops=args[-1], **kwargs)
        kinds = {*map(type, args), *map(type, kwargs.values())}
        if joins and isinstance(given := (*args, kwargs.get("tensors"))[0], list | tuple):
            kinds.update(map(type, given))
        if not isinstance(steps := kwargs.get("post_ops"), str | None):
            steps = kwargs["post_ops"] = list(steps) if isinstance(steps, Iterable) else [steps]
            kinds.update([type(getattr(step, "operand", None)) for step in steps])
        if any(map(_is_from_torch, kinds)):
            return _TensorCall(function).make(args, kwargs)
        return function(*args, **kwargs)

    # Pickle finds a function by its module and name.
    operator.__module__ = "npu_ops"
    # Written out, NumPy's type aliases would fill the first screen of `help()`.
    plain = [each.replace(annotation=each.empty) for each in parameters]
    vars(operator)["__signature__"] = inspect.Signature(plain)
    return operator


@functools.lru_cache(maxsize=64)
def _is_from_torch(kind: type) -> bool:
    torch = sys.modules["torch"]
    return issubclass(kind, torch.Tensor | torch.dtype)


class _TensorCall:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._torch = sys.modules["torch"]
        # By the id of each array that was passed on: what the caller gave for it.
        self._given: dict[int, object] = {}

    def make(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        code = inspect.unwrap(self._function).__code__
        names = code.co_varnames[: code.co_argcount]
        arrays = [*map(self._argument, names, args), *args[len(names) :]]
        options = {name: self._argument(name, value) for name, value in kwargs.items()}
        try:
            result = self._function(*arrays, **options)
        except TypeError as error:
            raise TypeError(_ASTYPE.sub(r".to(torch.\1)", str(error))) from None
        mark_written(kwargs.get("out"))
        if isinstance(result, tuple):
            return tuple(map(self._result, result))
        return self._result(result)

    def _argument(self, name: str, value: Any) -> Any:
        if isinstance(value, self._torch.Tensor):
            array = self._array(name, value)
            self._given[id(array)] = value
            return array
        if isinstance(value, self._torch.dtype):
            return dtype_named(str(value).removeprefix("torch."))
        if name == "tensors" and isinstance(value, list | tuple):
            return [self._argument(f"tensor {n}", each) for n, each in enumerate(value)]
        if name == "post_ops" and isinstance(value, list):
            return [self._post_op(step) for step in value]
        if name == "out":
            self._given[id(value)] = value
        return value

    def _post_op(self, step: Any) -> Any:
        if not isinstance(getattr(step, "operand", None), self._torch.Tensor):
            return step
        operand = self._array(f"the operand of {step.name}", step.operand)
        return dataclasses.replace(step, operand=operand)

    def _array(self, name: str, tensor: "Tensor") -> Array:
        subject = f"{self._function.__name__}: {name}"
        return checked_array_view(subject, tensor if name == "out" else tensor.resolve_neg())

    def _result(self, array: Array) -> object:
        if id(array) in self._given:
            return self._given[id(array)]
        if isinstance(traced := cast(object, array), Traced):
            traced.is_tensor = True
        # A packed weight is read-only, which a tensor cannot be, and a traced array has no memory.
        is_plain = isinstance(array, np.ndarray) and array.flags.writeable
        return tensor_view(np.asarray(array)) if is_plain else array
