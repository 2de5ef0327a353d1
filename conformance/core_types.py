"""Type-checks a core's source against the real aie_api headers, with stock Clang for Peano."""

import os
import re
import subprocess
from functools import cache
from pathlib import Path

from conformance.real_tools import tool
from npu_ops.aie_cores import CORES_FOLDER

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
def preamble():
    """Declares every native type and intrinsic that aie_api names, for aie_api's use alone."""
    paths = (headers() / "aie_api").rglob("*.hpp")
    text = _COMMENT.sub("", "\n".join(path.read_text("utf-8", "replace") for path in paths))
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
    command = [
        tool(os.environ.get("NPU_OPS_CHECK_CLANG", "clang++-22")),
        *("-std=c++20", "-fsyntax-only", "-fdelayed-template-parsing", "-ferror-limit=0", "-w"),
        "-Dmin_iteration_count=pipeline_initiation_interval",  # a hint that stock Clang knows
        *("-DNDEBUG", "-D__AIE_API_AIE_ADF_HPP__", f"-D__AIE_ARCH__={chip.aie_arch}"),
        *(f"-D{name}={value}" for name, value in defines.items()),
        *(f"-I{headers()}", f"-I{CORES_FOLDER}", "-xc++", "-"),
    ]
    text = f'{preamble()}#include "{source}"\n'
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    errors = _ERROR_START.split(done.stderr)[1:]
    assert errors or done.returncode == 0, done.stderr
    return [error for error in errors if not _is_about_an_intrinsic(error)]
