"""The pooling subcommands."""

from typing import Annotated

import typer

import npu_ops as npu
from npu_ops.cli.calls import Call
from npu_ops.cli.options import PER_AXIS, Dilation, Layout, Padding, Source, Variant, numbers_in

KernelSize = Annotated[str, typer.Option(help=f"The window. {PER_AXIS}")]
Stride = Annotated[str | None, typer.Option(help=f"{PER_AXIS} Default: the window's size.")]
CeilMode = Annotated[bool, typer.Option(help="Keep a last window that overhangs the padding.")]
CountPad = Annotated[bool, typer.Option(help="Whether padding counts in the divisor.")]
Indices = Annotated[bool, typer.Option(help="Also write where each maximum is, to .indices.npy.")]
OutDType = Annotated[str | None, typer.Option(help="float32. Default: the input's type.")]


def _window(
    kernel_size: str, stride: str | None, padding: str, dilation: str, ceil_mode: bool
) -> dict[str, object]:
    return {
        "kernel_size": numbers_in("--kernel-size", kernel_size),
        "stride": numbers_in("--stride", stride),
        "padding": numbers_in("--padding", padding),
        "dilation": numbers_in("--dilation", dilation),
        "ceil_mode": ceil_mode,
    }


def _common(layout: str | None, out_dtype: str | None, variant: str | None) -> dict[str, object]:
    return {"layout": layout, "out_dtype": out_dtype, "variant": variant}


def max_pool2d(
    x: Source,
    kernel_size: KernelSize,
    stride: Stride = None,
    padding: Padding = "0",
    dilation: Dilation = "1",
    ceil_mode: CeilMode = False,
    return_indices: Indices = False,
    layout: Layout = None,
    out_dtype: OutDType = None,
    variant: Variant = None,
) -> Call:
    """The greatest value in each window."""
    options = _window(kernel_size, stride, padding, dilation, ceil_mode)
    options["return_indices"] = return_indices
    return Call(npu.max_pool2d, {"x": x}, options | _common(layout, out_dtype, variant))


def avg_pool2d(
    x: Source,
    kernel_size: KernelSize,
    stride: Stride = None,
    padding: Padding = "0",
    dilation: Dilation = "1",
    ceil_mode: CeilMode = False,
    count_include_pad: CountPad = True,
    layout: Layout = None,
    out_dtype: OutDType = None,
    variant: Variant = None,
) -> Call:
    """The mean of each window."""
    options = _window(kernel_size, stride, padding, dilation, ceil_mode)
    options["count_include_pad"] = count_include_pad
    return Call(npu.avg_pool2d, {"x": x}, options | _common(layout, out_dtype, variant))


def rms_pool2d(
    x: Source,
    kernel_size: KernelSize,
    stride: Stride = None,
    padding: Padding = "0",
    dilation: Dilation = "1",
    ceil_mode: CeilMode = False,
    count_include_pad: CountPad = True,
    layout: Layout = None,
    out_dtype: OutDType = None,
    variant: Variant = None,
) -> Call:
    """The root of the mean square of each window."""
    options = _window(kernel_size, stride, padding, dilation, ceil_mode)
    options["count_include_pad"] = count_include_pad
    return Call(npu.rms_pool2d, {"x": x}, options | _common(layout, out_dtype, variant))


def l2_pool2d(
    x: Source,
    kernel_size: KernelSize,
    stride: Stride = None,
    padding: Padding = "0",
    dilation: Dilation = "1",
    ceil_mode: CeilMode = False,
    layout: Layout = None,
    out_dtype: OutDType = None,
    variant: Variant = None,
) -> Call:
    """The root of the sum of squares of each window."""
    options = _window(kernel_size, stride, padding, dilation, ceil_mode)
    return Call(npu.l2_pool2d, {"x": x}, options | _common(layout, out_dtype, variant))


def global_max_pool2d(
    x: Source, layout: Layout = None, out_dtype: OutDType = None, variant: Variant = None
) -> Call:
    """The greatest value of each channel of each image."""
    return Call(npu.global_max_pool2d, {"x": x}, _common(layout, out_dtype, variant))


def global_avg_pool2d(
    x: Source, layout: Layout = None, out_dtype: OutDType = None, variant: Variant = None
) -> Call:
    """The mean of each channel of each image."""
    return Call(npu.global_avg_pool2d, {"x": x}, _common(layout, out_dtype, variant))


CALLS = (max_pool2d, avg_pool2d, rms_pool2d, l2_pool2d, global_max_pool2d, global_avg_pool2d)
