"""Which buffers an exported call needs, and where in them its tensors lie."""

from typing import NamedTuple

import numpy as np

from npu_ops.cli.tracing import CompiledCall
from npu_ops.hardware.views import View
from npu_ops.pipeline.lowering import HostTask, copy_array


class Place(NamedTuple):
    name: str
    buffer: int
    offset_bytes: int
    dtype: str
    shape: tuple[int, ...]
    strides_bytes: tuple[int, ...]


class Placement:
    """`inputs` are those that may take any values, as the host at most copies them whole."""

    def __init__(self, call: CompiledCall) -> None:
        self._executable = executable = call.executable
        first, *later = executable.stages
        if not first.on_array:
            raise ValueError("export: this call leaves nothing for the array to do")
        if any(stage.before for stage in later):
            raise ValueError("export: the host finishes this result, so no files can stand for it")
        self.arenas = list(dict.fromkeys(a for stage in executable.stages for a in stage.arenas))

        holders = dict(zip(executable.inputs.views, call.names, strict=False))
        fixed, prepared = set(), set(executable.inputs.views[len(call.names) :])
        for task in first.before:
            read = [view for view in holders if any(map(view.overlaps, task.reads))]
            if len(read) == 1 and (copy := _whole_copy(task, read[0])):
                holders[copy] = holders[read[0]]
            else:
                fixed |= {holders[view] for view in read}
                prepared |= {*task.writes}
        prepared |= {view for view, name in holders.items() if name in fixed}

        free = (self._place(name, view) for view, name in holders.items() if name not in fixed)
        self.inputs = [place for place in free if place]
        named = zip(("result", "indices"), executable.outputs, strict=False)
        self.outputs = [place for name, view in named if (place := self._place(name, view))]
        memory = executable.prepared(call.graph.device.memory, call.graph.arrays)
        saved = {executable.places[view.buffer].arena for view in prepared}
        self.byte_counts = [memory[arena].nbytes for arena in self.arenas]
        self.contents = [
            np.ravel(memory[arena], "K").tobytes() if arena in saved else None
            for arena in self.arenas
        ]

    def _place(self, name: str, view: View) -> Place | None:
        arena, start = self._executable.places[view.buffer]
        if arena not in self.arenas:
            return None
        layout = view.dtype.name, view.shape, view.strides
        return Place(name, self.arenas.index(arena), start + view.offset, *layout)


def _whole_copy(task: HostTask, tensor: View) -> View | None:
    """Where the task puts the tensor, if all that it does is to copy it."""
    if task.function is not copy_array:
        return None
    (source,), (target,) = task.reads, task.writes
    is_plain = (source.shape, source.dtype) == (target.shape, target.dtype)
    if not (is_plain and source.is_contiguous and source.bounds == tensor.bounds):
        return None
    if target.is_contiguous:
        return tensor.moved(target.buffer, target.offset - source.offset)
    fits = source.dtype == tensor.dtype and target.can_reshape(tensor.shape)
    return target.reshape(tensor.shape) if fits else None
