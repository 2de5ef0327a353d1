"""Runs the operators' property tests with the cores under AddressSanitizer and UBSan.

Each round has a seed, which picks the calls and shuffles the simulator's scheduling order. The
compiler is the one that CXX names, GCC or Clang, on Linux.
"""

import itertools
import os
import platform
import subprocess
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from npu_ops.designs.catalog import operators
from npu_ops.simulator.compiler import host_compiler

REPOSITORY = Path(__file__).parents[1]
# Unoptimised, as compiling takes longer than running.
FLAGS = "-g1 -O0 -fsanitize=address,undefined -fno-sanitize-recover=all"
# The compilers that the tests start would run slowly with the sanitizer loaded.
PYTEST = "import os, sys, pytest; del os.environ['LD_PRELOAD']; sys.exit(pytest.main())"


def ask_compiler(option: str) -> str:
    return subprocess.check_output([*host_compiler().command, option], text=True).strip()


def sanitized_environment() -> dict[str, str]:
    is_clang = "clang" in ask_compiler("--version")
    runtime = f"libclang_rt.asan-{platform.machine()}.so" if is_clang else "libasan.so"
    libraries = [ask_compiler(f"-print-file-name={name}") for name in (runtime, "libstdc++.so")]
    # A compiler gives back the bare name of a library that it does not find.
    if runtime in libraries:
        sys.exit(f"fuzz: the compiler has no {runtime}; on Debian, Clang's is in libclang-rt-N-dev")
    return os.environ | {
        "LD_PRELOAD": " ".join(libraries),
        "NPU_OPS_SIM_FLAGS": FLAGS + (" -shared-libasan" if is_clang else ""),
        "ASAN_OPTIONS": "detect_leaks=0",
        "UBSAN_OPTIONS": "print_stacktrace=1",
    }


def fuzz(
    minutes: Annotated[float, typer.Option(help="Start new rounds for this long.")] = 0,
    seed: Annotated[int, typer.Option(min=1, help="Of the first round.")] = 1,
    only: Annotated[str, typer.Option("-k", help="Choose tests, as pytest's -k does.")] = "sim:",
) -> None:
    """Fuzz the cores, for one round at least."""
    deadline = time.monotonic() + 60 * minutes
    environment = sanitized_environment()
    command = [sys.executable, "-c", PYTEST, *(f"tests/{each.name}" for each in operators())]
    # A sanitizer ends the process, so its report must not be captured.
    command += ["-qx", "--capture=sys", "-m", "hypothesis", "-k", only, "--hypothesis-profile=fuzz"]
    for round_seed in itertools.count(seed):
        print(f"fuzz: seed {round_seed}", flush=True)
        done = subprocess.run(
            [*command, f"--hypothesis-seed={round_seed}"],
            cwd=REPOSITORY,
            env=environment | {"NPU_OPS_SIM_SEED": str(round_seed)},
        )
        if done.returncode:
            sys.exit(f"fuzz: repeat this with scripts/fuzz.py --seed {round_seed} -k '{only}'")
        if time.monotonic() >= deadline:
            return


if __name__ == "__main__":
    typer.run(fuzz)
