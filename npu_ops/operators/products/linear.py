"""`matmul` and `linear`, which are `gemm` under PyTorch's names."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from numpy.typing import ArrayLike

from npu_ops.hardware.formats import FLOATS, Array
from npu_ops.operators.arguments import any_array, tensor
from npu_ops.operators.packed import PackedWeight
from npu_ops.operators.products.matmul import gemm, pack


def matmul(
    a: ArrayLike,
    b: ArrayLike | PackedWeight,
    *,
    precision: str = "highest",
    out: Array | None = None,
    device: str | None = None,
) -> Array:
    """`a @ b`, which is `gemm` with no other options.

    Parameters
    ----------
    a, b
        As for `gemm`. `b` may come from `pack`.
    precision
        "highest", "high" or "fast", as for `gemm`.
    out, device
        As for every operator: see `help(npu_ops)`.

    Returns
    -------
    ndarray
        The product, with the shape that `np.matmul` gives.

    Raises
    ------
    TypeError
        If an array has another type.
    ValueError
        If the shapes do not agree.

    Examples
    --------
    >>> npu.matmul(np.float32([[1, 2]]), np.float32([3, 4]))
    array([11.], dtype=float32)
    """
    with _under_the_name("matmul"):
        return gemm(a, b, precision=precision, out=out, device=device)


def linear(
    x: ArrayLike,
    weight: ArrayLike | PackedWeight,
    bias: ArrayLike | None = None,
    *,
    precision: str = "highest",
    out: Array | None = None,
    device: str | None = None,
) -> Array:
    """`x @ weight.T + bias`.

    Parameters
    ----------
    x
        An array of float32, float16 or bfloat16.
    weight
        An array of `[outputs, inputs]` in the type of `x`, or what `pack_linear` made of it.
    bias
        It broadcasts to the result, and has the type of `x` or is float32.
    precision
        "highest", "high" or "fast", as for `gemm`.
    out, device
        As for every operator: see `help(npu_ops)`.

    Returns
    -------
    ndarray
        An array of `[..., outputs]`, in the type of `x`.

    Raises
    ------
    TypeError
        If an array has another type.
    ValueError
        If the shapes do not agree.

    Examples
    --------
    >>> npu.linear(np.float32([1, 2]), np.float32([[3, 4]]), np.float32([5]))
    array([16.], dtype=float32)
    """
    x = tensor("linear", "x", x, FLOATS)
    if not isinstance(weight, PackedWeight):
        weight = _weight("linear", weight)
        b: Array | PackedWeight = weight.T
    elif weight.packed_by == "pack_linear":
        b = replace(weight, shape=weight.shape[::-1], packed_by="pack")
    else:
        raise TypeError(f"linear: the weight comes from {weight.packed_by}; use pack_linear")
    if x.shape[-1:] != weight.shape[-1:]:
        raise ValueError(
            f"linear: x has shape {x.shape} and weight has shape {weight.shape}; their last axes, "
            "which are the inputs, must agree"
        )
    with _under_the_name("linear", a="x", b="weight", c="bias"):
        return gemm(x, b, bias, precision=precision, out=out, device=device)


def pack_linear(
    weight: ArrayLike, precision: str = "highest", *, device: str | None = None
) -> PackedWeight:
    """A copy of `linear`'s weight, in the order and the format that the cores read.

    Parameters
    ----------
    weight
        An array of `[outputs, inputs]`, of float32, float16 or bfloat16.
    precision, device
        As for `pack`.

    Returns
    -------
    PackedWeight
        It serves only `linear`.

    Raises
    ------
    TypeError
        If an array has another type.
    ValueError
        If `weight` has more than two axes.

    Examples
    --------
    >>> npu.linear(np.float32([1, 2]), npu.pack_linear(np.float32([[3, 4]])))
    array([11.], dtype=float32)
    """
    weight = any_array("pack_linear", "weight", _weight("pack_linear", weight))
    with _under_the_name("pack_linear", b="weight"):
        packed = pack(weight.T, precision, device=device)
    return replace(packed, shape=weight.shape, packed_by="pack_linear")


def _weight(operator: str, weight: ArrayLike) -> Array:
    weight = tensor(operator, "weight", weight, FLOATS)
    if weight.ndim not in (1, 2):
        raise ValueError(f"{operator}: weight has shape {weight.shape}, not (outputs, inputs)")
    return weight


@contextmanager
def _under_the_name(operator: str, **arguments: str) -> Iterator[None]:
    """An error names the function that was called, and its own arguments."""
    try:
        yield
    except (TypeError, ValueError) as error:
        message = re.sub("^(gemm|pack):", f"{operator}:", str(error))
        # What follows a name tells it from the article "a".
        named = r"\b[abc](?= is | has | must | as | differ |\.astype)"
        error.args = (re.sub(named, lambda found: arguments.get(found[0], found[0]), message),)
        raise
