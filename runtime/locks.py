"""Locks that a forked child can take, though another thread held them at the fork."""

import os
import threading
from contextlib import AbstractContextManager

# XRT keeps one descriptor of the NPU for the whole process, which the driver ties to the address
# space that opened it. A child could only drop it by destroying its parent's contexts and buffers.
FORK_ADVICE = (
    "start workers with multiprocessing.get_context('spawn'), which a DataLoader takes as "
    "multiprocessing_context, or fork before the first call"
)


def fork_safe_lock() -> AbstractContextManager[bool]:
    """For a module's globals only, as it lasts as long as the process."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        # As the standard library's logging and concurrent.futures do.
        os.register_at_fork(after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]
    return lock
