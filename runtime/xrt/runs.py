"""Sees a run to its end. XRT aborts the process if one is destroyed while it is in flight."""

import ctypes
import time
from typing import Any

from npu_ops.hardware.errors import DeviceError
from npu_ops.runtime.device import Meanwhile

# The driver ends a hung run after 2 s, and has been seen to take 6.
PATIENCE_SECONDS = 20.0
# pyxrt holds the GIL while it waits, so other threads and Ctrl-C get a turn this often.
_SLICE_MS = 50


class RunError(DeviceError):
    """A run that has ended, having written any part of its output."""


def run_to_end(run: Any, completed: Any, buffers: object, meanwhile: list[Meanwhile]) -> Any | None:
    """Start the run and return its last state, or None if it outlasts our patience.

    While it is under way, the host's tasks are taken from `meanwhile` and done. A RuntimeError
    means that it never started.
    """
    in_flight = True
    try:
        try:
            run.start()
        except RuntimeError:
            in_flight = False
            raise
        do_all(meanwhile)
        state = _last_state(run, completed)
        in_flight = state is None
        return state
    except BaseException:
        # Ctrl-C, most likely. The array goes on writing to the buffers whatever we do.
        in_flight = in_flight and _last_state(run, completed) is None
        raise
    finally:
        if in_flight:
            keep_forever((run, buffers))


def do_all(tasks: list[Meanwhile]) -> None:
    """It empties the list, so that a run that is repeated does not repeat them."""
    while tasks:
        tasks.pop()()


def keep_forever(value: object) -> None:
    """Not even the interpreter's shutdown destroys it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


def _last_state(run: Any, completed: Any) -> Any | None:
    deadline, is_late = time.monotonic() + PATIENCE_SECONDS, False
    while not is_late:
        # The clock comes first, as this process may be stopped at any point, by Ctrl-Z for one.
        is_late = time.monotonic() > deadline
        try:
            if run.wait(_SLICE_MS) == completed:
                return completed
            # A wait that expires says TIMEOUT, just as a run that the driver has ended does.
            if (state := run.state()).value >= completed.value:
                return state
        except RuntimeError:
            continue  # Any signal makes the wait throw.
    return None
