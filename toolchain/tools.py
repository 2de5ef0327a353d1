"""Runs a compiler, and turns its failure into one line."""

import re
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

from npu_ops.hardware.errors import BuildError
from npu_ops.toolchain.cache import cache_folder, log_path

_ERROR = re.compile(r"\berror\b[:\s]|undefined (symbol|reference)|^aiecc: ", re.IGNORECASE)
_WARNING = re.compile(r"\bwarning: (.*)")


class ToolError(BuildError):
    """A tool ran, and failed."""

    output = ""  # all that it printed


def run_tool(what: str, command: Sequence[str | Path], cwd: Path | None = None) -> str:
    """The tool's standard output. `what` names the thing being built, and starts any error."""
    return _run(what, command, cwd).stdout


def warnings_of(what: str, command: Sequence[str | Path], cwd: Path) -> list[str]:
    """Run a tool as `run_tool` does, and return each of its distinct warnings."""
    done = _run(what, command, cwd)
    return list(dict.fromkeys(_WARNING.findall(done.stderr + done.stdout)))


def _run(
    what: str, command: Sequence[str | Path], cwd: Path | None
) -> subprocess.CompletedProcess[str]:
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
        return done
    output = done.stderr + done.stdout
    reason = _first_error(output) or f"exit status {done.returncode}"
    failure = ToolError(f"{what}: {tool} failed: {reason} ({_keep_log(what, arguments, output)})")
    failure.output = output
    raise failure


def _keep_log(what: str, arguments: Sequence[str], output: str) -> str:
    """Says where it went. A full disk may be why the tool failed, so that must not hide it."""
    log = log_path(what)
    try:
        log.parent.mkdir(parents=True, exist_ok=True)
        log.write_text(f"{shlex.join(arguments)}\n{output}", "utf-8", "backslashreplace")
    except OSError as error:
        return f"no log in {cache_folder()}: {error.strerror}"
    return f"full log: {log}"


def _first_error(output: str) -> str:
    """Failing that, the last line, as the first may be a harmless warning."""
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    return next(filter(_ERROR.search, lines), lines[-1] if lines else "")
