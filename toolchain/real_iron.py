"""The installed `aie.iron`, behind the same names as the built-in front end."""

import inspect
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from npu_ops.hardware.chips import Chip
from npu_ops.hardware.errors import BuildError
from npu_ops.toolchain.iron import Iron
from npu_ops.toolchain.iron.fifos import Dims

_METHODS_THAT_LEAD_TO_FIFOS = ("cons", "forward")


@cache
def real_iron() -> Iron:
    try:
        from aie import iron
        from aie.helpers.dialects.scf import if_
        from aie.helpers.taplib import TensorAccessPattern
        from aie.iron import device
        from aie.iron.controlflow import range_
    except ImportError as error:
        raise BuildError(f"mlir-aie is installed, but aie.iron does not load: {error}") from error

    def if_nonzero(value: Any) -> Any:
        return if_(value != 0, hasElse=False)

    def print_module(chip: Chip, runtime: Any, workers: Sequence[Any]) -> str:
        target = getattr(device, chip.name.upper())()
        module = iron.Program(target, runtime, workers=list(workers)).resolve_program()
        return str(module.operation.get_asm(print_generic_op_form=True))

    object_fifo = iron.ObjectFifo
    # The release that renamed this keyword is not known for sure, so ask the class.
    if "dims_to_stream" not in inspect.signature(object_fifo).parameters:
        object_fifo = _with_old_keyword(object_fifo)
    return Iron(
        iron.Buffer,
        iron.Kernel,
        object_fifo,
        iron.Runtime,
        iron.TaskGroup,
        TensorAccessPattern,
        device.Tile,
        iron.Worker,
        range_,
        if_nonzero,
        print_module,
    )


def _with_old_keyword(function: Callable[..., Any]) -> Any:
    """Later releases say `to_stream=pattern` where 1.4.2 says `dims_to_stream=pairs`.

    The FIFOs and handles that come back stay IRON's own objects, with their methods wrapped alike.
    """

    def call(*arguments: Any, dims_to_stream: Dims | None = None, **keywords: Any) -> Any:
        if dims_to_stream:
            keywords["to_stream"] = _pattern(dims_to_stream)
        made = function(*arguments, **keywords)
        for method in _METHODS_THAT_LEAD_TO_FIFOS:
            if hasattr(made, method):
                setattr(made, method, _with_old_keyword(getattr(made, method)))
        return made

    return call


def _pattern(dims: Dims) -> Any:
    elements = 1 + sum((size - 1) * stride for size, stride in dims)
    sizes, strides = map(list, zip(*dims, strict=True))
    return real_iron().TensorAccessPattern((elements,), 0, sizes, strides)
