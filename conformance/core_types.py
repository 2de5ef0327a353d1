"""Type-checks a core's source against the real aie_api headers, with stock Clang for Peano."""

import os
import re
import subprocess
from functools import cache
from pathlib import Path

from conformance.real_tools import tool
from npu_ops.aie_cores import CORES_FOLDER
from npu_ops.toolchain.cache import cached

_TYPES = Path(__file__).with_name("peano_types.h")
_COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
_VECTOR = re.compile(r"\bv(\d+)c?(?:u?int|accfloat|acc|b?float|bfp)(\d*)\w*")
_INTRINSIC = re.compile(
    r"(?<![\w>])::(\w+)\s*\(|\b((?:undef|extract|set|broadcast_\w+)_v\d\w+|get_coreid)\("
)
_SHUFFLE_MODE = re.compile(r"\b(?:T\d+_\d+x\d+|D?INTLV_|OP_TERM_)\w*")
_BANK = re.compile(r"\b__aie_dm_resource_\w+")
# aie_api pastes the names of these intrinsics together with macros.
_CONVERSIONS = ("ups_to_", "srs_to_", "to_")
# The C library's functions of these names would hide the intrinsics.
_OVERLOADED = ("abs", "exp2", "tanh", "sqrt")
_FROM_UNKNOWN_RESULT = re.compile(
    r"Unknown|'insert'|no viable constructor or deduction guide .* of 'accum'"
)
_ERROR_START = re.compile(r"^(?=\S.*: (?:fatal )?error: )", re.MULTILINE)


def headers():
    folder = Path(os.environ.get("MLIR_AIE_INSTALL_DIR", ""), "include")
    if not (folder / "aie_api" / "detail").is_dir():
        raise FileNotFoundError(
            "conformance needs aie_api in $MLIR_AIE_INSTALL_DIR/include; see docs/verification.md"
        )
    return folder


@cache
def _api_text():
    paths = (headers() / "aie_api").rglob("*.h*")
    return _COMMENT.sub("", "\n".join(path.read_text("utf-8", "replace") for path in paths))


@cache
def _api_names():
    return set(re.findall(r"\w+", _api_text()))


def preamble():
    """Declares every native type and intrinsic that aie_api names, for aie_api's use alone."""
    text = _api_text()
    vectors = {found[0]: int(found[1]) * int(found[2] or 32) for found in _VECTOR.finditer(text)}
    intrinsics = {qualified or bare for qualified, bare in _INTRINSIC.findall(text)}
    intrinsics |= {prefix + name for prefix in _CONVERSIONS for name in vectors}
    lines = [
        f'#include "{_TYPES}"',
        *(f"#define {bank}" for bank in set(_BANK.findall(text))),
        *(f"PEANO_VECTOR({name}, {bits})" for name, bits in vectors.items()),
        *(f"PEANO_INTRINSIC({name})" for name in intrinsics),
        *(f"using peano::intrinsics::{name};" for name in intrinsics.intersection(_OVERLOADED)),
        f"enum ShuffleMode {{ {', '.join(set(_SHUFFLE_MODE.findall(text)))} }};",
        "#include <aie_api/aie.hpp>",
        *(f"#pragma GCC poison {name}" for name in vectors),
    ]
    return "\n".join(lines) + "\n"


def _is_about_an_intrinsic(error):
    """Inside aie_api, where the check is blind because it lacks the intrinsics' signatures."""
    return error.startswith(str(headers())) and _FROM_UNKNOWN_RESULT.search(error)


def type_errors(source, chip, defines):
    # aie_api is parsed once for each chip and each set of the macros that it reads.
    read = {name: value for name, value in defines.items() if name in _api_names()}
    return _errors(chip, defines, "-include-pch", _parsed(chip, read), "-fsyntax-only", source)


def _parsed(chip, defines):
    def parse(folder):
        errors = _errors(chip, defines, "-xc++-header", _written_preamble(), "-o", folder / "pch")
        assert not errors, "".join(errors)

    return cached("aie-api", [chip, defines], parse).folder / "pch"


def _written_preamble():
    """Clang looks for it again, so it cannot be in a folder that is yet to be renamed."""
    entry = cached("preamble", [], lambda folder: (folder / "api.h").write_text(preamble()))
    return entry.folder / "api.h"


def _errors(chip, defines, *arguments):
    command = [
        tool(os.environ.get("NPU_OPS_CHECK_CLANG", "clang++-22")),
        *("-std=c++20", "-fdelayed-template-parsing", "-ferror-limit=0", "-w"),
        "-Dmin_iteration_count=pipeline_initiation_interval",  # a hint that stock Clang knows
        *("-DNDEBUG", "-D__AIE_API_AIE_ADF_HPP__", f"-D__AIE_ARCH__={chip.aie_arch}"),
        *(f"-D{name}={value}" for name, value in defines.items()),
        *(f"-I{headers()}", f"-I{CORES_FOLDER}", "-xc++", *arguments),
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    errors = _ERROR_START.split(done.stderr)[1:]
    assert errors or done.returncode == 0, done.stderr
    return [error for error in errors if not _is_about_an_intrinsic(error)]
