"""The `gemm` and `conv2d` subcommands."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

import npu_ops as npu
from npu_ops.cli.calls import Call
from npu_ops.cli.options import (
    PER_AXIS,
    Dilation,
    Layout,
    Padding,
    Precision,
    Source,
    Variant,
    numbers_in,
)
from npu_ops.hardware.formats import Array

Matrix = Annotated[str, typer.Argument(help="A .npy file.")]
Post = Annotated[
    list[str] | None,
    typer.Option(
        help="A post-op, as NAME or NAME:ARGUMENTS, such as gelu, clip:0,6, mul:0.5 or "
        "add:residual.npy. Repeat it for a chain."
    ),
]
Position = Annotated[
    int, typer.Option(help="1 makes the running result the element-wise step's second argument.")
]
Scale = Annotated[
    str | None,
    typer.Option(help="A .npy file with a float32 factor for each column or filter of the sums."),
]
OutDType = Annotated[
    str | None, typer.Option(help="float32, or int8 for int8. Default: the input's type, or int32.")
]


class _Chain:
    """The post-ops of a command line. An operand in a file is one of the call's tensors."""

    def __init__(self, texts: list[str] | None, position: int) -> None:
        self.operand_file: str | None = None
        self._position = position
        self._steps = [self._parsed(text) for text in texts or ()]

    def post_ops(self, operand: Array | None) -> list[Any]:
        return [step(operand) for step in self._steps]

    def _parsed(self, text: str) -> Callable[[Array | None], Any]:
        known = {
            name: function
            for name, function in inspect.getmembers(npu.post, inspect.isfunction)
            if function.__module__ == npu.post.__name__
        }
        name, _, rest = text.partition(":")
        function = known.get(name.replace("-", "_").lower())
        if function is None:
            raise ValueError(f"--post: there is no {name!r}; use one of {', '.join(known)}")
        signature = inspect.signature(function)
        element_wise = "operand" in signature.parameters
        try:
            numbers = [float(number) for number in rest.split(",") if rest]
        except ValueError:
            if not element_wise:
                raise ValueError(f"--post: {name} takes numbers, not {rest!r}") from None
            self.operand_file = rest
            return lambda operand: function(operand, self._position)
        options = {"position": self._position} if element_wise else {}
        try:
            signature.bind(*numbers, **options)
        except TypeError:
            wanted = ",".join(each for each in signature.parameters if each != "position")
            raise ValueError(f"--post: {name} takes {wanted or 'nothing'}, not {rest!r}") from None
        return lambda _: function(*numbers, **options)


def _common(precision: str, out_dtype: str | None, variant: str | None) -> dict[str, object]:
    return {"precision": precision, "out_dtype": out_dtype, "variant": variant}


def gemm(
    a: Matrix,
    b: Matrix,
    c: Annotated[str | None, typer.Option(help="A bias that broadcasts to the result.")] = None,
    alpha: Annotated[float, typer.Option(help="Scales A @ B.")] = 1.0,
    beta: Annotated[float, typer.Option(help="Scales the bias.")] = 1.0,
    scale: Scale = None,
    transpose_a: Annotated[bool, typer.Option(help="Swap A's last two axes.")] = False,
    transpose_b: Annotated[bool, typer.Option(help="Swap B's last two axes.")] = False,
    post: Post = None,
    position: Position = 0,
    precision: Precision = "highest",
    out_dtype: OutDType = None,
    variant: Variant = None,
) -> Call:
    """alpha * scale * (A @ B) + beta * C, then the post-ops."""
    chain = _Chain(post, position)

    def gemm(a: Array, b: Array, operand: Array | None = None, **options: Any) -> Array:
        a = a.mT if transpose_a and a.ndim > 1 else a
        b = b.mT if transpose_b and b.ndim > 1 else b
        return npu.gemm(a, b, post_ops=chain.post_ops(operand), **options)

    tensors = {"a": a, "b": b, "c": c, "scale": scale, "operand": chain.operand_file}
    return Call(
        gemm, tensors, {"alpha": alpha, "beta": beta} | _common(precision, out_dtype, variant)
    )


def conv2d(
    x: Source,
    weight: Annotated[str, typer.Argument(help="A .npy file: filters, channels, rows, columns.")],
    bias: Annotated[str | None, typer.Option(help="A .npy file with a value per filter.")] = None,
    scale: Scale = None,
    stride: Annotated[str, typer.Option(help=PER_AXIS)] = "1",
    padding: Padding = "0",
    dilation: Dilation = "1",
    layout: Layout = None,
    post: Post = None,
    position: Position = 0,
    precision: Precision = "highest",
    out_dtype: OutDType = None,
    variant: Variant = None,
) -> Call:
    """A 2-D convolution, then the post-ops."""
    chain = _Chain(post, position)

    def conv2d(operand: Array | None = None, **options: Any) -> Array:
        return npu.conv2d(post_ops=chain.post_ops(operand), **options)

    options = {
        "stride": numbers_in("--stride", stride),
        "padding": numbers_in("--padding", padding),
        "dilation": numbers_in("--dilation", dilation),
        "layout": layout,
    }
    tensors = {
        "x": x,
        "weight": weight,
        "bias": bias,
        "scale": scale,
        "operand": chain.operand_file,
    }
    return Call(conv2d, tensors, options | _common(precision, out_dtype, variant))


CALLS = (gemm, conv2d)
