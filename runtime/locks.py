"""Locks that a forked child can take, though another thread held them at the fork."""

import os
import threading
from contextlib import AbstractContextManager


def fork_safe_lock() -> AbstractContextManager[bool]:
    """For a module's globals only, as it lasts as long as the process."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        # As the standard library's logging and concurrent.futures do.
        os.register_at_fork(after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]
    return lock
