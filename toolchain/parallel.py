"""Builds many programs at once, behind a progress bar."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from rich.console import Console
from rich.progress import track

from npu_ops.hardware.errors import NpuError
from npu_ops.toolchain.program import ArrayProgram

_Built = TypeVar("_Built")


def build_each(
    programs: Sequence[ArrayProgram],
    builder: Callable[[ArrayProgram], _Built],
    *,
    parallel: bool = True,
) -> tuple[dict[ArrayProgram, _Built], dict[ArrayProgram, NpuError]]:
    """What was built, and what failed. One failure does not stop the others."""
    built, failures = {}, {}
    console = Console(stderr=True)
    pool = ThreadPoolExecutor(os.cpu_count() if parallel else 1)
    try:
        builds = [(program, pool.submit(builder, program)) for program in programs]
        quiet = not console.is_terminal
        for program, build in track(
            builds, "Building", console=console, transient=True, disable=quiet
        ):
            try:
                built[program] = build.result()
            except NpuError as error:
                failures[program] = error
    finally:
        pool.shutdown(cancel_futures=True)
    return built, failures
