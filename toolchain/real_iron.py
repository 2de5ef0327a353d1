"""The installed `aie.iron`, behind the same names as the built-in front end."""

import inspect
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from npu_ops.hardware.chips import Chip
from npu_ops.hardware.errors import BuildError
from npu_ops.toolchain.iron import Iron
from npu_ops.toolchain.iron.fifos import Dims

_DIMS_PREFIX = "dims_"
_METHODS_THAT_MAKE_FIFOS = ("prod", "cons", "forward", "split", "join")


@cache
def real_iron() -> Iron:
    try:
        from aie import iron
        from aie.helpers.taplib import TensorAccessPattern
        from aie.iron import device
        from aie.iron.controlflow import range_
    except ImportError as error:
        raise BuildError(f"mlir-aie is installed, but aie.iron does not load: {error}") from error

    def print_module(chip: Chip, runtime: Any, workers: Sequence[Any]) -> str:
        target = getattr(device, chip.name.upper())()
        module = iron.Program(target, runtime, workers=list(workers)).resolve_program()
        return str(module.operation.get_asm(print_generic_op_form=True))

    object_fifo = iron.ObjectFifo
    # The release that renamed these keywords is not known for sure, so ask the class.
    if "dims_to_stream" not in inspect.signature(object_fifo).parameters:
        object_fifo = _with_old_keywords(object_fifo)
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
        print_module,
    )


def _with_old_keywords(function: Callable[..., Any]) -> Any:
    """Later releases say `to_stream=pattern` where 1.4.2 says `dims_to_stream=pairs`.

    The FIFOs and handles that come back stay IRON's own objects, with their methods wrapped alike.
    """

    def call(*arguments: Any, **keywords: Any) -> Any:
        for old in [name for name in keywords if name.startswith(_DIMS_PREFIX)]:
            if dims := keywords.pop(old):
                one_per_piece = function.__name__ in ("split", "join")
                patterns = [_pattern(each) for each in dims] if one_per_piece else _pattern(dims)
                keywords[old.removeprefix(_DIMS_PREFIX)] = patterns
        made = function(*arguments, **keywords)
        for item in made if isinstance(made, list) else [made]:
            for method in _METHODS_THAT_MAKE_FIFOS:
                if hasattr(item, method) and method not in vars(item):
                    setattr(item, method, _with_old_keywords(getattr(item, method)))
        return made

    return call


def _pattern(dims: Dims | None) -> Any:
    if not dims:
        return None
    elements = 1 + sum((size - 1) * stride for size, stride in dims)
    sizes, strides = map(list, zip(*dims, strict=True))
    return real_iron().TensorAccessPattern((elements,), 0, sizes, strides)
