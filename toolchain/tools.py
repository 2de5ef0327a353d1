"""Runs a compiler, and turns its failure into one line."""

import re
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

from npu_ops.hardware.errors import BuildError
from npu_ops.toolchain.cache import log_path

_ERROR = re.compile(r"\berror\b[:\s]|undefined (symbol|reference)", re.IGNORECASE)


def run_tool(what: str, command: Sequence[str | Path], cwd: Path | None = None) -> str:
    """The tool's standard output. `what` names the thing being built, and starts any error."""
    arguments = [str(argument) for argument in command]
    tool = Path(arguments[0]).name
    try:
        done = subprocess.run(
            arguments,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise BuildError(f"{what}: cannot run {arguments[0]}: {error.strerror}") from error
    if done.returncode == 0:
        return done.stdout
    output = done.stderr + done.stdout
    log = log_path(what)
    log.parent.mkdir(parents=True, exist_ok=True)
    log.write_text(f"{shlex.join(arguments)}\n{output}", encoding="utf-8")
    reason = _first_error(output) or f"exit status {done.returncode}"
    raise BuildError(f"{what}: {tool} failed: {reason} (full log: {log})")


def _first_error(output: str) -> str:
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    return next(filter(_ERROR.search, lines), lines[0] if lines else "")
